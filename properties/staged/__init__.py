"""Presets of several stages, which are written as references: a file for each kind, and their table in `spec.py`.

`base.py` lists what one knows. Nothing here loads torch until a reference runs.
"""
