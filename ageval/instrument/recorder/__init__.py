"""Recording what a graph does, through LangChain's callbacks, with no edit to the graph."""
