"""Patterns of sparse Jacobians and Hessians: how they are read from a graph of dependences, and coloured."""
