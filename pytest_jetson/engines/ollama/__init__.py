"""The `ollama` engine: an Ollama of our own, driven by its native API."""
