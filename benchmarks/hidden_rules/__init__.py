"""Whether a search finds faults behind model-written hidden rules, and says truly when they fail."""
