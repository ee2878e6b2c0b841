"""The recorded path: CPython runs rewritten functions on the real objects, and a tape follows the numbers."""
