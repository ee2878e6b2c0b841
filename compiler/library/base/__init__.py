"""The operations, the registry and the helpers that the rest of the library is written with."""
