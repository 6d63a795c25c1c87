"""The machine: its device, cores, memory, cards and tools. Importing this loads no torch."""
