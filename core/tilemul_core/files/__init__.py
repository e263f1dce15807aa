"""Tensors in files, one module per format. `reading.read` and `writing.WRITERS` are the ways in and out."""
