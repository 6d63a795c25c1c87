"""An op from its text: a preset with its terms, or the inputs of a function."""
