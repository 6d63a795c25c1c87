"""Every change to Triton or torch."""
