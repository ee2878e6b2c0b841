"""The errors that adjoin raises itself."""


class AdjoinError(Exception):
    """adjoin cannot give a right derivative for this code or these arguments, and says why."""


class Mismatch(AdjoinError):
    """An emitted function was called with arguments that it was not written for. Nothing has run yet."""
