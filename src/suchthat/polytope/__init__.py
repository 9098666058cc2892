"""Uniform and spline densities inside regions, whose moments are computed once."""
