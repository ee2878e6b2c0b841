"""The order in which transforms and optimisations run."""
