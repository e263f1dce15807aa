"""Which format multiplies fastest, found by running each."""
