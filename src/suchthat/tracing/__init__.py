"""From a Python predicate to a formula, by running it on stand-ins for its arguments."""

from .floats import check_integer_precision, largest_whole
from .observations import NeedsValue, Replay
from .pointwise import check_inversion
from .trace import Trace, trace, verdict

__all__ = [
    "NeedsValue",
    "Replay",
    "Trace",
    "check_integer_precision",
    "check_inversion",
    "largest_whole",
    "trace",
    "verdict",
]
