"""GGUF models: sources, headers, memory budgets and bytes read per token."""
