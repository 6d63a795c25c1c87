"""Presets of several stages, which are written as references: a file for each, and their table in `specs/spec.py`.

`base.py` lists what one knows. Nothing here loads torch until a reference runs.
"""
