"""Right kernels, written from docs/quantised.md alone. They use nothing of gemmcheck, since they judge it."""
