"""One target in one dtype: its rounds, the follow-up of its failures, and its verdict."""
