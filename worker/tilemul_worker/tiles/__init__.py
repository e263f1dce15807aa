"""Counting the non-zeros in tiles, and what follows from the counts."""
