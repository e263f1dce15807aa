"""Work that is accepted now, survives a restart, and is asked about later."""
