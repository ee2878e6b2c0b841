"""NumPy, but for its products and linear algebra."""
