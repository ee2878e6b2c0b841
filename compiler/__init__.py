"""The compiler. Private: only the names that `adjoin` itself exports are public."""
