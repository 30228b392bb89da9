"""Time the same checked computation on each device, and compare."""
