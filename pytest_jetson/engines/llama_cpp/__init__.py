"""llama.cpp: its Python bindings, llama-bench and llama-server."""
