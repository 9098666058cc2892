"""P(C) and p(y | C) from draws, for any distribution and any predicate."""
