"""Kernel processes: how they start, how they are driven, and how they end."""
