"""What a worker process runs: the operations and their kernels."""
