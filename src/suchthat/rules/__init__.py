"""Helpers to call inside a predicate, on plain or traced values."""
