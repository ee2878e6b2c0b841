"""Passes from IR to IR that keep a function's meaning. Any of them may be left out."""
