"""Tensors, encodings, files, and the declarations that client, service and worker share."""
