"""`torch.func`, `torch.compile` and autocast, for every engine at once.

The engines read their inputs' values, which no transform or compiler allows. So each public call
is marked `eager`: it runs as ordinary PyTorch on plain tensors, and a transform sees it as one
operation, whose derivatives come from ordinary autograd.
"""

from .contents import Bundle
from .entries import eager, eager_queries, eager_with
from .levels import refuse_captured, untraced
from .lifting import Deferred, Lifting
from .limits import differentiable_once, final
from .operation import probe

__all__ = [
    "Bundle",
    "Deferred",
    "Lifting",
    "differentiable_once",
    "eager",
    "eager_queries",
    "eager_with",
    "final",
    "probe",
    "refuse_captured",
    "untraced",
]
