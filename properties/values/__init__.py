"""The values of operands. A family makes a recipe for each `Side` of a case, and a recipe names steps.

Only `steps.py` loads torch.
"""
