"""Where calls run. Routes know only the interface in `base`."""
