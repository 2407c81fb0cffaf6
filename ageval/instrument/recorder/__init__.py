"""Recording what a graph does, through LangChain's callbacks, with no edit to the graph.

The `Recorder` in `handler` hears of nodes, and its base class in `calls` hears of calls. Together
they grow the tree that `tree` defines, and flatten it into an attempt's steps.
"""
