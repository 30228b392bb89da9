"""From paths to records: list the inputs, pair them, and take each to its saved result."""
