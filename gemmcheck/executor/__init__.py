"""What runs beside the kernel: it builds a case, makes its calls and judges them."""
