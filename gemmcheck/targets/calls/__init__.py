"""A model's own calls of a kernel: recording them, and the file that holds them."""
