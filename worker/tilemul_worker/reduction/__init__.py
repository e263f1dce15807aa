"""Reductions: cut a tensor into windows, group its values by window, and fold each group."""
