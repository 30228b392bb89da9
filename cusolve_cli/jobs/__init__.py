"""From opened inputs to a checked result in memory, or to a description."""
