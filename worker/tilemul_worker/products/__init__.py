"""What `matmul` builds on the kernels of `spmm` and `spgemm`: dense, sparse, aggregated and selected results."""
