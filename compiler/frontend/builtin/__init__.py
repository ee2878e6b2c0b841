"""Functions that the front end implements itself, since they need to see abstract values."""
