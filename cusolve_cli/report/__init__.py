"""One record an input, and the ways to show it."""
