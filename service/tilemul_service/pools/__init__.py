"""Where calls run. The rest of the service knows only the interfaces in `base`."""
