"""Which cases to try. Nothing here loads torch, starts a process or reads a clock."""
