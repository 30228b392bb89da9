"""Take one input, or many, from file to checked result."""
