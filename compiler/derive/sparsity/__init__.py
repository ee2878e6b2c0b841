"""Turns a function into one that finds the pattern of its Jacobian or Hessian."""
