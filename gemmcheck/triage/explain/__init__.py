"""Say why a shrunk case fails: in words, as a formula, and as the flag that would declare it."""
