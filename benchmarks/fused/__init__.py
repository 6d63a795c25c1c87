"""Fused kernels with a PyTorch reference each, and model-written faults in them."""
