"""Discrete random arguments, and their distribution given a constraint, for any engine."""
