"""The many small cases that fill a group, and the combinations that they cover."""
