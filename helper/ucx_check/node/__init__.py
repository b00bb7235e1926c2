"""Gathers the facts of one node."""
