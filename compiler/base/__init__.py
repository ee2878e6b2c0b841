"""What every layer of the compiler uses: places in the source, refusals, limits, names and the lock."""
