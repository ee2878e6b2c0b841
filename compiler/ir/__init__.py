"""The typed, structured intermediate representation, and what every stage needs to read and rewrite it."""
