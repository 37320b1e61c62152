"""Any OpenAI-compatible server, started from a command or found at a URL."""
