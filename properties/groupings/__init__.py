"""How one call is cut into products: a file for each way, which only the presets in `ops.py` name.

`base.py` lists what a grouping knows. A case is built on its grouping, so these files import `Case` and what
depends on it only for annotations. They load neither torch nor Hypothesis.
"""
