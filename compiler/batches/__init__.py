"""`vmap` where it is outermost: the members of a batch, and the threads that run them."""
