"""Model-written fused kernels. Each module has a right `fused` and its PyTorch reference, `plain`."""
