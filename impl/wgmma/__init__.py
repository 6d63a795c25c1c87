"""The `wgmma` path of five ops: one persistent kernel in CUDA C++, for Hopper."""
