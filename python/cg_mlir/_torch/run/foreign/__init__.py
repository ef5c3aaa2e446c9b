"""Makes the foreign calls of a plan: has PyTorch run their ops, and records those that allow it."""
