"""From a predicate and a batch to a plan: tracing, choosing an engine, checking and caching."""
