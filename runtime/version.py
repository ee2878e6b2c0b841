"""The version of adjoin, which emitted files state in their header."""

__version__ = "0.2.0"
