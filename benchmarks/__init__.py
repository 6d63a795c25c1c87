"""Measurements of gemmcheck. Run each with `python -m` from the root of the repository."""
