"""How Numba and LLVM compile emitted functions, and where the machine code is kept."""
