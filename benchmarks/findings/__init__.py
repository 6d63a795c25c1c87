"""What gemmcheck finds in the public kernels of `examples/`."""
