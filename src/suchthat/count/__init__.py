"""The count engine: independent bits, given that their sum lies in an interval."""

from .plan import CountPlan

__all__ = ["CountPlan"]
