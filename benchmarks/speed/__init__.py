"""How fast the built-in kernels are, beside torch and DeepGEMM."""
