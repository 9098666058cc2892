"""Regions of real space, and their exact decomposition into simple pieces."""
