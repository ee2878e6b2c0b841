"""Chooses between the two paths: a function is compiled whole where it can be, and is otherwise recorded."""
