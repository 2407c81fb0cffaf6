"""Calls to models by other clients than LangChain's, seen as the HTTP requests that they send."""
