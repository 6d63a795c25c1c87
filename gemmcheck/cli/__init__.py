"""The `gemmcheck` command, which calls the engine directly."""
