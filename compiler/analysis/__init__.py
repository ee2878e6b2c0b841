"""What can be proved of a function's memory and loops. Nothing here changes the IR."""
