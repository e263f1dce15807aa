"""The tilemul command line."""
