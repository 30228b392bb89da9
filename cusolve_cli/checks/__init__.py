"""Judge an answer by the input and the answer's arrays alone. docs/accuracy.md has the formulas."""
