"""NumPy's products and `np.linalg`."""
