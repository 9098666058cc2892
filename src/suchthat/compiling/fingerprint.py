"""A digest of everything outside its tensor arguments that a predicate can read.

Compiled forms are cached under it, so a changed global, closure value or attribute never gives a
stale answer. `pickle` walks the data, at C speed. Nothing is ever unpickled.
"""

import dis
import hashlib
import io
import os
import pickle
import sys
import weakref
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor

from ..common.origins import is_library
from ..transforms import refuse_captured
from .problem import Recorded

__all__ = ["Fingerprint", "fingerprint"]

_MISSING = "<missing>"
Chain = tuple[str, ...]  # where a name lives, the name, and the attributes read straight from it


@dataclass(frozen=True)
class Fingerprint:
    """Equal fingerprints mean equal behaviour. `kept` holds the objects whose `id` was digested."""

    digest: bytes
    kept: list[Any] = field(compare=False)


def fingerprint(value: Any) -> Fingerprint:
    buffer = io.BytesIO()
    walker = _Walker(buffer)
    walker.dump(value)
    for definition in walker.definitions:  # it grows on the way
        walker.dump(walker.define(definition))
    return Fingerprint(hashlib.sha256(buffer.getbuffer()).digest(), walker.kept)


def _record() -> None:
    """Stands where a pickle would name the function that rebuilds an object."""


def _is_fixed(module: str | None) -> bool:
    return is_library(module) or str(module).partition(".")[0] == "suchthat"


class _Walker(pickle.Pickler):
    """Pickles anything. Code is listed and described later, so that recursion stays shallow."""

    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer, protocol=5)
        self.kept: list[Any] = []
        self.definitions: list[Any] = []
        self._numbers: dict[Hashable, int] = {}

    def reducer_override(self, value: Any) -> Any:
        if value is _record:
            return NotImplemented
        # As a state, what follows is written after the object is noted, so cycles end.
        return _record, (), self._contents(value)

    def _identity(self, value: Any) -> int:
        self.kept.append(value)
        return id(value)

    def define(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return self._function(value, None)
        if isinstance(value, MethodType):
            return self._function(value.__func__, value)
        if _is_fixed(value.__name__ if isinstance(value, ModuleType) else value.__module__):
            return self._identity(value)
        return self._identity(value), _public(vars(value)), getattr(value, "__bases__", None)

    def _contents(self, value: Any) -> Any:
        is_method = isinstance(value, MethodType) and isinstance(value.__func__, FunctionType)
        if is_method or isinstance(value, FunctionType | ModuleType | type):
            key = (id(value.__func__), id(value.__self__)) if is_method else id(value)
            if key not in self._numbers:
                self._numbers[key] = len(self.definitions)
                self.definitions.append(value)
            return (self._numbers[key],)
        if isinstance(value, Tensor):
            refuse_captured(value)
            data = value.detach().to_dense().cpu().resolve_conj().contiguous().reshape(-1)
            return (
                str(value.dtype),
                tuple(value.shape),
                value.requires_grad,
                data.view(torch.uint8).numpy().tobytes(),
            )
        if isinstance(value, Recorded):
            return (self._identity(value),)
        if isinstance(value, BuiltinFunctionType):
            owner = value.__self__
            return value.__qualname__, getattr(value, "__module__", None), owner
        if isinstance(value, property):
            return (value.fget,)
        if isinstance(value, staticmethod | classmethod) or hasattr(type(value), "cache_info"):
            return (value.__wrapped__,)
        if isinstance(value, weakref.ref | ContextVar):
            return (value() if isinstance(value, weakref.ref) else value.get(None),)
        # A user's class may leave attributes out of its pickles.
        hidden = None if _is_fixed(type(value).__module__) else object.__getstate__(value)
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:  # a view, a lock, a file or shared memory
            items = (
                list(value.items() if isinstance(value, Mapping) else value)
                if isinstance(value, Collection)
                else None
            )
            return (
                self._identity(value),
                items,
                getattr(value, "__dict__", None),
                getattr(value, "value", None),
            )
        if isinstance(recipe, str):
            return self._identity(value), hidden, getattr(value, "__wrapped__", None)
        parts = [[*part] if isinstance(part, Iterator) else part for part in recipe]
        return type(value), hidden, parts

    def _function(self, function: Any, method: MethodType | None) -> Any:
        code = function.__code__
        cells = dict(
            zip(code.co_freevars, map(_cell_value, function.__closure__ or ()), strict=True)
        )
        fixed = self._identity(code), function.__defaults__, function.__kwdefaults__, vars(function)
        if function is os.getenv:
            return dict(os.environ)
        if _is_fixed(function.__globals__.get("__name__")):
            return fixed, cells, method and method.__self__
        if method is not None and code.co_argcount:
            cells[code.co_varnames[0]] = method.__self__
        elif method is not None:
            fixed += (method.__self__,)  # type: ignore[assignment]
        spaces = {"global": function.__globals__, "local": cells, "module": sys.modules}
        values = []
        for space, name, *attributes in _chains(code):
            if name in spaces[space]:
                values.append(_follow(spaces[space][name], attributes))
            elif space == "global":
                values.append(
                    _public(function.__globals__) if name in ("globals", "eval") else _MISSING
                )
        whole = "__class__" in cells and method is not None  # super() reads self unseen
        return fixed, values, method.__self__ if whole else None  # type: ignore[union-attr]


def _follow(value: Any, attributes: list[str]) -> Any:
    for attribute in attributes:
        if isinstance(value, Tensor) or type(value) in (list, tuple, dict, set):
            break
        try:
            value = getattr(value, attribute)
        except Exception:  # the predicate may never reach this read
            return _MISSING
    return value


def _cell_value(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _public(namespace: Any) -> dict[str, Any]:
    """A module's or a class's own names, without Python's bookkeeping."""
    return {
        k: v for k, v in namespace.items() if not k.startswith("__") or isinstance(v, FunctionType)
    }


@lru_cache(maxsize=4096)
def _chains(code: CodeType) -> tuple[Chain, ...]:
    """The names that code reads from outside. `config.k` counts as that attribute alone."""
    chains: list[list[str]] = []
    outer = {*code.co_freevars, *code.co_varnames[:1]}
    chain: list[str] | None = None
    for instruction in dis.get_instructions(code):
        name, value = instruction.opname, instruction.argval
        if name in ("LOAD_ATTR", "LOAD_METHOD") and chain is not None:
            chain.append(value)
        elif name != "EXTENDED_ARG":
            chain = None
            if name in ("LOAD_GLOBAL", "LOAD_NAME"):
                chains.append(chain := ["global", value])
            elif name == "IMPORT_NAME":
                chains.append(["module", value])
            elif name == "LOAD_DEREF" or "LOAD_FAST" in name:
                for variable in value if isinstance(value, tuple) else (value,):
                    # A fast load of a cell only hands it to an inner function, which is read below.
                    handed_on = name != "LOAD_DEREF" and variable in (
                        *code.co_cellvars,
                        *code.co_freevars,
                    )
                    chain = ["local", variable] if variable in outer and not handed_on else None
                    chains += [chain] if chain else []
    found = [tuple(chain) for chain in chains]
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            found += [c for c in _chains(inner) if c[0] != "local" or c[1] in inner.co_freevars]
    return tuple(dict.fromkeys(found))
