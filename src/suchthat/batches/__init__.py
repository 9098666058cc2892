"""The arguments of a call: their roles, their batch and their padding."""
