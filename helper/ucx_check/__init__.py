"""ucx-py-check: which UCX a binding loads, and whether data moves through it.

It runs in the binding's Python (3.8 or later), on its standard library alone.
"""

__version__ = "0.4.0"
