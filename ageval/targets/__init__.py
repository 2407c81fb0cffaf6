"""What is under test: graphs, functions, prompts and HTTP services, and loading them by name."""
