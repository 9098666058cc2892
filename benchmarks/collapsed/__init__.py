"""The networks and the baselines with which collapsed prediction is compared."""
