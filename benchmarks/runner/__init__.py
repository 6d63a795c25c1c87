"""How well a run uses its machine."""
