"""Direct methods for a sparse matrix."""
