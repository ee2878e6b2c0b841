"""From a Python function and example arguments to IR.

The front end runs the function's LibCST tree on abstract values. What is known at compile time (structures, callees,
strings, ranks, types) is computed there and then; numbers and arrays become IR. Calls are inlined.
"""
