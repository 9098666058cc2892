"""From one call's arguments to what answers it: an engine, a mixture of its rows, or a solver."""
