"""Routines that find positions: by searching, by sorting, and in masks. They give integers, and so need no rules.

The interpreter runs NumPy's own function. Compiled code runs a routine that keeps the promises of emitted code, and
that any thread may call.
"""

SEARCH_PLACES, SORT_ORDER, TRUE_PLACES = ROUTINES = "search_places", "sort_order", "true_places"
