"""The usual test of a matmul kernel: a few fixed shapes, normal values and a tolerance."""
