"""What adjoin adds to Python: inner derivatives, rules, messages, and the structures that go in and out."""
