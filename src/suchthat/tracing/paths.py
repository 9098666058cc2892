"""The conditions under which a piece of a predicate runs, as a tree of splits."""

import heapq
import random
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from ..formula import Formula, Node

T = TypeVar("T")

UNKNOWN: Any = object()


class Path:
    """The executions of its parent in which one more condition holds.

    Attributes:
        key: What was decided here, with `value` as the answer.
        siblings: The paths of the same split. They exclude each other and make up the parent.
        token: A random number. A split's tokens add up to its parent's, so a sum of tokens shows
            when paths that were joined in any order make up a whole again.
    """

    __slots__ = ("_jump", "condition", "depth", "key", "parent", "siblings", "token", "value")

    def __init__(self, parent: "Path | None", condition: Node, token: int) -> None:
        self.parent: Path = parent or self
        self.condition, self.token = condition, token
        self.depth: int = parent.depth + 1 if parent else 0
        self.key: Hashable = None
        self.value: Any = None
        self.siblings: list[Path] = []
        self._jump: Path = self.parent  # skew-binary jumps reach any ancestor in logarithmic time
        if (
            parent
            and parent.depth - parent._jump.depth == parent._jump.depth - parent._jump._jump.depth
        ):
            self._jump = parent._jump._jump

    def _ancestor(self, depth: int) -> "Path":
        path = self
        while path.depth > depth:
            path = path._jump if path._jump.depth >= depth else path.parent
        return path

    def contains(self, other: "Path") -> bool:
        return other._ancestor(self.depth) is self

    def meet(self, other: "Path") -> "Path":
        """The narrowest path that contains both."""
        a, b = self._ancestor(other.depth), other._ancestor(self.depth)
        while a is not b:
            a, b = (a.parent, b.parent) if a._jump is b._jump else (a._jump, b._jump)
        return a


class Paths:
    """Splits and joins paths, and remembers what each has decided."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self.root = Path(None, formula.true, 0)
        self._random = random.Random(0)
        self._decided: dict[Hashable, list[Path]] = {}
        self._conditions: dict[tuple[Path, Path], Node] = {}

    def split(self, path: Path, key: Hashable, options: Sequence[tuple[Node, Any]]) -> list[Path]:
        """One child for each pair of a condition and the value that `key` then has."""
        tokens = [self._random.getrandbits(128) for _ in options[1:]]
        children: list[Path] = []
        for (condition, value), token in zip(
            options, [path.token - sum(tokens), *tokens], strict=True
        ):
            child = Path(path, condition, token)
            child.key, child.value, child.siblings = key, value, children
            children.append(child)
        self._decided.setdefault(key, []).extend(children)
        return children

    def known(self, path: Path, key: Hashable) -> Any:
        """The value that a path has decided for a key, or `UNKNOWN`."""
        deciders = self._decided.get(key, ())
        if len(deciders) <= path.depth:
            return next((other.value for other in deciders if other.contains(path)), UNKNOWN)
        while path.depth and path.key is not key:
            path = path.parent
        return path.value if path.depth else UNKNOWN

    def holds(self, path: Path, condition: Node) -> bool | None:
        """Whether a condition is plainly true or false on a path."""
        if condition.constant:
            return bool(condition.data)
        for key, same in ((condition, True), (self.formula.not_(condition), False)):
            if (value := self.known(path, key)) is not UNKNOWN:
                return bool(value) == same
        return None

    def branch(self, path: Path, condition: Node) -> list[tuple[Path, bool]]:
        """The paths on which a condition is true and false, less a plainly impossible one."""
        if (value := self.holds(path, condition)) is not None:
            return [(path, value)]
        options = [(condition, 1), (self.formula.not_(condition), 0)]
        return [(child, bool(child.value)) for child in self.split(path, condition, options)]

    def since(self, ancestor: Path, path: Path) -> Node:
        """The condition for an execution of `ancestor` to be one of `path`."""
        missing = []
        while path is not ancestor and (ancestor, path) not in self._conditions:
            missing.append(path)
            path = path.parent
        condition = self._conditions.get((ancestor, path), self.formula.true)
        for path in reversed(missing):
            condition = self._conditions[ancestor, path] = self.formula.and_(
                condition, path.condition
            )
        return condition

    def join(
        self, outcomes: Sequence[tuple[Path, T]], merge: Callable[[list[tuple[Node, T]]], T]
    ) -> tuple[Path, T]:
        """Unite paths that exclude each other, merging their values where they parted."""
        if len(outcomes) == 1:
            return outcomes[0]
        formula = self.formula
        # For each path: the part of it that is present, that part's token, and its value.
        parts = {path: (formula.true, path.token, value) for path, value in outcomes}
        queue = [(-path.depth, order, path) for order, path in enumerate(parts)]
        heapq.heapify(queue)
        while len(queue) > 1:
            depth, families = queue[0][0], dict[Path, tuple[int, list[Path]]]()
            while queue and queue[0][0] == depth:
                _, order, path = heapq.heappop(queue)
                families.setdefault(path.parent, (order, []))[1].append(path)
            for parent, (order, children) in families.items():
                parts[parent] = self._unite(
                    parent, {child: parts.pop(child) for child in children}, merge
                )
                heapq.heappush(queue, (depth + 1, order, parent))
        ((path, (present, token, value)),) = parts.items()
        return (path if token == path.token else Path(path, present, token)), value

    def _unite(
        self,
        parent: Path,
        parts: dict[Path, tuple[Node, int, T]],
        merge: Callable[[list[tuple[Node, T]]], T],
    ) -> tuple[Node, int, T]:
        formula, siblings = self.formula, next(iter(parts)).siblings
        one_split = bool(siblings) and all(child.siblings is siblings for child in parts)
        options = [
            (child.condition if one_split else formula.and_(child.condition, present), value)
            for child, (present, _, value) in parts.items()
        ]
        token = sum(token for _, token, _ in parts.values())
        if token == parent.token:
            present = formula.true
        elif one_split and len(parts) == len(siblings):
            present = formula.choose([(child.condition, part[0]) for child, part in parts.items()])
        else:
            present = formula.or_(
                *(formula.and_(child.condition, p[0]) for child, p in parts.items())
            )
        return present, token, merge(options) if len(options) > 1 else options[0][1]
