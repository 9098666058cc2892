"""What a model offers once it has been read. `x` is `[rows, columns]` of a world's numbers."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from ...plan import Array
from ..conditional import Conditional

Function = Callable[[Array], Array]  # from complete rows to `[rows, outputs]`


class Exact(Protocol):
    """A model with exact expectations. Results are `[rows, outputs]`, given each row's values."""

    def __call__(self, x: Array) -> Array:
        """The outputs for complete rows."""

    def mapped(self, matrix: Array, offset: Array) -> "Exact":
        """The model whose outputs are `outputs @ matrix + offset`."""

    def mean(self, given: Conditional) -> Array: ...

    def variance(self, given: Conditional) -> Array: ...

    def extremes(self, given: Conditional) -> tuple[Array, Array]:
        """Bounds on the least and the greatest output that the missing values can lead to."""


class Model(NamedTuple):
    """A user's model.

    Attributes:
        function: Runs the model itself.
        exact: Reads its exact form, or raises `UnsupportedError` with the reason.
        flat: Whether an output of width one has no axis of its own.
        threshold: Where a lone output changes the decision, if that is known.
        classes: The decisions, if they have names.
    """

    function: Function
    exact: Callable[[], Exact]
    flat: bool = True
    threshold: float | None = None
    classes: Any = None
