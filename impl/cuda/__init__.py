"""What the kernels in CUDA C++ share: compiling, keeping, loading and launching them."""
