"""Runs what the planners ask for, on the host's cores and cards, and keeps the results."""
