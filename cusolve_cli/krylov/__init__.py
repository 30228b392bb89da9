"""Searches for a few eigenpairs. Methods run them, and checks run fresh ones for what was missed."""
