"""A fault's report, with a script that shows it."""
