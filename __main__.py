"""`python -m adjoin` is the command `adjoin`."""

from adjoin.cli import main

main(prog_name="adjoin")
