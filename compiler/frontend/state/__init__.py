"""Abstract values, the state of a trace, and how that state merges where paths meet."""
