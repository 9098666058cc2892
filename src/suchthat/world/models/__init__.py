"""The models to reason about, each read into a form whose expectations a world can give."""
