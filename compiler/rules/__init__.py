"""The scalar primitives and their derivatives."""
