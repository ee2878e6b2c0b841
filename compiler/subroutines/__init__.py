"""Makes subroutines of the large calls that the tracer inlined, and keeps what is derived from each."""
