"""The derivative transforms. Each maps IR to IR."""
