"""What is asked of the compiler, and how a call's Python objects relate to a compiled function."""
