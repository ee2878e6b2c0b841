from adjoin.compiler.subroutines.choice import SIZES


def outline_everything(patch, longest=12):
    """Every call that can be a subroutine is one, and what is left is cut into sections of a few operations."""
    sizes = {"marked": 3, "scalar": 3, "large_program": 0, "longest": longest, "shortest": 3, "call": 1}
    for name, size in (sizes | {"bytecode": 0}).items():
        patch.setattr(SIZES, name, size)
