"""The implementations of the operations that `tilemul_core.operations` declares, one module each."""
