"""Cases that are made for one kind of fault or measurement, which a draw would seldom give."""
