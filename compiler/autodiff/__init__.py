"""`autodiff`: derivatives of a call that changes its arguments, kept in shadows."""
