"""Run the functions that `oracles.fusing` marks as one CUDA kernel each, made from their own Python."""
