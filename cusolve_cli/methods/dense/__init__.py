"""Direct methods for dense stacks."""
