"""Monotone predictions from ordinary ReLU networks, with proof (COMET: Sivaraman et al., 2020)."""

from .envelope import Envelope
from .plotting import plot
from .refutation import Counterexamples, counterexamples
from .training import fit
from .verification import Verdict, verify

__all__ = ["Counterexamples", "Envelope", "Verdict", "counterexamples", "fit", "plot", "verify"]
