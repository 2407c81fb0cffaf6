"""Recording calls to models, tools and retrievers, and answering them from the recording."""
