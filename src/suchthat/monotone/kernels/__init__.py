"""Searches over a ReLU network's inputs, in numba and float64.

They know one orientation: the output should rise with each feature. `Network.pack` flips the rest.
"""
