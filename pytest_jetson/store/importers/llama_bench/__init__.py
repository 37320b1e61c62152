"""llama-bench's own output: `reader` makes rows of a file, `pairing` matches two files', `comparison` judges them."""
