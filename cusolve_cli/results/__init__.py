"""Saved results: where they go, what they say of themselves, and what they may replace."""
