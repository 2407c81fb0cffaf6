"""A graph that is deployed on a LangGraph server can be a target.

`graph.py` runs each turn through `client.py`. `stream.py` reads what the server streams back as a
tree of spans, and `adapter.py` reports those to the recorder as if the graph had run here.
"""
