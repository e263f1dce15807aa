"""Orders of rows and columns that leave few non-zero tiles."""
