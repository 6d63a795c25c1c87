"""How many faulty kernels gemmcheck finds, beside the usual test. See `python -m benchmarks.mutation --help`."""
