"""Python's statements, expressions, calls and objects, run on abstract values. These modules call each other."""
