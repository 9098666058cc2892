"""A formula as fuzzy logic: t-norms for its connectives, and probabilities for its atoms."""

from .norms import Godel, Lukasiewicz, Product, TNorm
from .plan import FuzzyForm, FuzzyPlan
from .program import make_program

__all__ = ["FuzzyForm", "FuzzyPlan", "Godel", "Lukasiewicz", "Product", "TNorm", "make_program"]
