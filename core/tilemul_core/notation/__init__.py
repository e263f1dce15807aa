"""Index notation and einsum strings: their syntax trees, and the parser."""
