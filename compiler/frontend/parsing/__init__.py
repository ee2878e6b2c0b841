"""A function's text, and what its syntax tree tells."""
