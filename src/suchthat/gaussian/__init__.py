"""Normal and multivariate normal arguments, given linear equalities and bounds."""
