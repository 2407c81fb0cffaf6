"""The chain that every call to a model, tool or retriever passes through."""
