"""A function's bytecode in one small instruction set, the same for Python 3.11 to 3.14.

Bytecode needs no source, so lambdas, notebooks, `exec` and edited files all trace alike.
"""

import builtins
import dis
import inspect
import operator
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

_VERSION = sys.version_info[:2]

_SYMBOLS = {
    "+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow",
    "@": "matmul", "&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift",
}  # fmt: skip
_OPERATORS = {
    **{symbol: getattr(operator, f"__{name}__") for symbol, name in _SYMBOLS.items()},
    **{f"{symbol}=": getattr(operator, f"__i{name}__") for symbol, name in _SYMBOLS.items()},
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt,
    ">=": operator.ge, "[]": operator.getitem,
}  # fmt: skip
_NOTHING = frozenset(
    "NOP RESUME PRECALL EXTENDED_ARG NOT_TAKEN COPY_FREE_VARS KW_NAMES CACHE".split()
)
_CONVERSIONS = (None, str, repr, ascii)
_APPLY = {
    "BINARY_SUBSCR": (operator.getitem, 2),
    "UNARY_NEGATIVE": (operator.neg, 1),
    "UNARY_POSITIVE": (operator.pos, 1),
    "UNARY_INVERT": (operator.invert, 1),
    "UNARY_NOT": (operator.not_, 1),
    "TO_BOOL": (bool, 1),
    "LIST_TO_TUPLE": (tuple, 1),
    "GET_ITER": (iter, 1),
    "GET_YIELD_FROM_ITER": (iter, 1),
    "FORMAT_SIMPLE": (format, 1),
    "FORMAT_WITH_SPEC": (format, 2),
}
_COLLECT = {
    "LIST_APPEND": ("append", 1),
    "LIST_EXTEND": ("extend", 1),
    "SET_ADD": ("add", 1),
    "SET_UPDATE": ("update", 1),
    "MAP_ADD": ("__setitem__", 2),
    "DICT_UPDATE": ("update", 1),
    "DICT_MERGE": ("update", 1),
}
_UNCHANGED = frozenset(
    """
    COPY SWAP MAKE_CELL LOAD_DEREF STORE_DEREF BUILD_LIST BUILD_SET BUILD_MAP UNPACK_SEQUENCE
    UNPACK_EX RAISE_VARARGS SET_FUNCTION_ATTRIBUTE
    """.split()
)
_BY_NAME = frozenset("STORE_GLOBAL STORE_ATTR IMPORT_NAME IMPORT_FROM".split())
_NO_ARGUMENT = {
    "POP_TOP": "pop", "END_FOR": "pop", "POP_ITER": "pop", "PUSH_NULL": "push_null",
    "RETURN_VALUE": "return_value", "YIELD_VALUE": "yield_value",
    "BUILD_CONST_KEY_MAP": "build_const_key_map",
}  # fmt: skip
_NEEDS_A_REAL_FRAME = frozenset("super locals vars globals eval exec dir".split())


class Instruction(NamedTuple):
    name: str
    argument: Any = None
    target: int | None = None  # where it may jump
    line: int = 0


class _Untranslatable(Exception):
    """The code uses `try`, `with`, `match` or the like, and has to run natively."""


@dataclass(frozen=True)
class Program:
    """Instructions, with what the interpreter needs to run branches side by side.

    Attributes:
        slots: The number of local, cell and free variables.
        cells: The slots of the function's own cells.
        live: For each instruction, a bit for each slot whose value may still be read.
        loop_ends: For each loop's first instruction, the position of its last.
    """

    instructions: list[Instruction]
    slots: int
    cells: list[int]
    live: list[int]
    loop_ends: dict[int, int]


@lru_cache(maxsize=1024)
def translate(code: CodeType) -> Program | None:
    """The program of a code object, or `None` if the interpreter cannot run it."""
    asynchronous = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    if not (3, 11) <= _VERSION <= (3, 14) or code.co_flags & asynchronous:
        return None
    try:
        instructions = _instructions(code)
    except _Untranslatable:
        return None
    names = [
        *code.co_varnames,
        *(name for name in code.co_cellvars if name not in code.co_varnames),
    ]
    slots = len(names) + len(code.co_freevars)
    cells = [names.index(name) for name in code.co_cellvars]
    always = sum(1 << slot for slot in [*cells, *range(len(names), slots)])
    return Program(
        instructions, slots, cells, _liveness(instructions, always), _loop_ends(instructions)
    )


def _instructions(code: CodeType) -> list[Instruction]:
    originals = list(dis.get_instructions(code))
    if any(original.opname == "PUSH_EXC_INFO" for original in originals):
        raise _Untranslatable
    instructions: list[Instruction] = []
    positions, wanted, line, reachable = {}, set[int](), code.co_firstlineno, True
    keywords: tuple[str, ...] = ()
    for original in originals:
        reachable |= original.offset in wanted
        if not reachable:  # clean-up code that only an exception reaches
            continue
        positions[original.offset] = len(instructions)
        line = (original.positions and original.positions.lineno) or line
        if original.opname == "KW_NAMES":
            keywords = code.co_consts[original.arg or 0]
        for instruction in _translated(original, keywords):
            instructions.append(instruction._replace(line=line))
            reachable = instruction.name not in _LAST
            if instruction.target is not None:
                wanted.add(instruction.target)
        if original.opname == "CALL":
            keywords = ()
    if wanted - positions.keys():
        raise _Untranslatable
    return [i if i.target is None else i._replace(target=positions[i.target]) for i in instructions]


_LAST = frozenset({"jump", "return_value", "raise_varargs"})


def _translated(original: dis.Instruction, keywords: tuple[str, ...]) -> Iterator[Instruction]:
    name, number, value = original.opname, original.arg or 0, original.argval
    step, name = (
        Instruction,
        name.replace("_BORROW", "").replace("_FORWARD_", "_").replace("_BACKWARD_I", "_I"),
    )
    if name in _NOTHING:
        return
    elif name in _NO_ARGUMENT:
        yield step(_NO_ARGUMENT[name])
        if name == "END_FOR" and _VERSION == (3, 12):
            yield step("pop")
    elif name in _UNCHANGED:
        yield step(name.lower(), number)
    elif name in _BY_NAME:
        yield step(name.lower(), value)
    elif name in _APPLY:
        yield step("apply", _APPLY[name])
    elif name in _COLLECT:
        yield step("collect", (*_COLLECT[name], number))
    # Values and variables
    elif name in ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST"):
        yield step("push", value)
        if name == "RETURN_CONST":
            yield step("return_value")
    elif name == "LOAD_ASSERTION_ERROR":
        yield step("push", AssertionError)
    elif name == "LOAD_COMMON_CONSTANT":
        yield step("push", getattr(builtins, original.argrepr.strip("<>'").split()[-1].strip("'")))
    elif name in ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_CLOSURE"):
        yield step("load_fast", number)
    elif name == "LOAD_FAST_AND_CLEAR":
        yield step("take_fast", number)
    elif name == "STORE_FAST":
        yield step("store_fast", number)
    elif name == "DELETE_FAST":
        yield from (step("take_fast", number), step("pop"))
    elif name in ("LOAD_FAST_LOAD_FAST", "STORE_FAST_LOAD_FAST", "STORE_FAST_STORE_FAST"):
        first, _, second, _ = name.lower().split("_")
        yield from (step(f"{first}_fast", number >> 4), step(f"{second}_fast", number & 15))
    elif name == "LOAD_GLOBAL" and value not in _NEEDS_A_REAL_FRAME:
        yield from [step("push_null")] * (number & 1)
        yield step("load_global", value)
    elif name in ("LOAD_ATTR", "LOAD_METHOD"):
        method = name == "LOAD_METHOD" or (_VERSION >= (3, 12) and number & 1)
        yield from [step("load_attr", value), step("push_null")][: 1 + bool(method)]
    # Operators
    elif name == "BINARY_OP":
        yield step("apply", (_OPERATORS[original.argrepr], 2))
    elif name == "COMPARE_OP":
        yield step("apply", (_OPERATORS[value], 2))
        if _VERSION >= (3, 13) and number & 16:
            yield step("apply", (bool, 1))
    elif name in ("IS_OP", "CONTAINS_OP"):
        yield from (
            [step("apply", (operator.is_, 2))]
            if name == "IS_OP"
            else [step("swap", 2), step("apply", (operator.contains, 2))]
        )
        if number:
            yield step("apply", (operator.not_, 1))
    elif name in ("BINARY_SLICE", "STORE_SLICE", "BUILD_SLICE"):
        yield step("build_slice", number or 2)
        if name != "BUILD_SLICE":
            yield (
                step("apply", (operator.getitem, 2))
                if name == "BINARY_SLICE"
                else step("store_item")
            )
    elif name == "STORE_SUBSCR":
        yield step("store_item")
    elif name == "DELETE_SUBSCR":
        yield from (step("apply", (operator.delitem, 2)), step("pop"))
    elif name == "BUILD_TUPLE":
        yield step("build_tuple", number)
    elif name == "BUILD_STRING":
        yield from (step("build_tuple", number), step("apply", ("".join, 1)))
    elif name == "CONVERT_VALUE":
        yield step("apply", (_CONVERSIONS[number], 1))
    elif name == "FORMAT_VALUE":
        yield from [] if number & 4 else [step("push", "")]
        if number & 3:
            yield from (
                step("swap", 2),
                step("apply", (_CONVERSIONS[number & 3], 1)),
                step("swap", 2),
            )
        yield step("apply", (format, 2))
    elif name == "CALL_INTRINSIC_1" and original.argrepr.removeprefix("INTRINSIC_") in _APPLY:
        yield step("apply", _APPLY[original.argrepr.removeprefix("INTRINSIC_")])
    # Calls
    elif name in ("CALL", "CALL_KW"):
        yield from [step("push", keywords)] if name == "CALL" else []
        yield step("call", number)
    elif name == "CALL_FUNCTION_EX":
        yield from [] if number & 1 or _VERSION >= (3, 14) else [step("push_null")]
        yield step("call_unpacked")
    elif name == "MAKE_FUNCTION":
        yield step("make_function")
        yield from (step("set_function_attribute", flag) for flag in (8, 4, 2, 1) if number & flag)
    elif name == "RETURN_GENERATOR":
        yield step("push", None)
    # Jumps
    elif name in ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"):
        yield step("jump", None, value)
    elif name in ("POP_JUMP_IF_NONE", "POP_JUMP_IF_NOT_NONE"):
        yield from (step("push", None), step("apply", (operator.is_, 2)))
        yield step("jump_if", "NOT" not in name, value)
    elif name in ("POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE"):
        yield step("jump_if", "TRUE" in name, value)
    elif name in ("JUMP_IF_TRUE_OR_POP", "JUMP_IF_FALSE_OR_POP"):
        yield from (step("copy", 1), step("jump_if", "TRUE" in name, value), step("pop"))
    elif name in ("FOR_ITER", "SEND"):
        # What is left on the stack at the end: the iterator or not, and this many placeholders.
        # `yield from` also keeps a value to send above the iterator.
        leaves = (True, 1) if _VERSION >= (3, 12) else (False, int(name == "SEND"))
        yield step("for_iter", (*leaves, name == "SEND"), value)
    elif name == "END_SEND":
        yield from (step("swap", 2), step("pop"))
    else:
        raise _Untranslatable


def _liveness(instructions: list[Instruction], always: int) -> list[int]:
    live = [always] * (len(instructions) + 1)
    changed = True
    while changed:
        changed = False
        for position, (name, slot, target, _) in reversed(list(enumerate(instructions))):
            needed = always | (0 if name in _LAST else live[position + 1])
            needed |= 0 if target is None else live[target]
            if name in ("load_fast", "take_fast"):
                needed |= 1 << slot
            elif name == "store_fast":
                needed = always | needed & ~(1 << slot)
            changed |= needed != live[position]
            live[position] = needed
    return live


def _loop_ends(instructions: list[Instruction]) -> dict[int, int]:
    ends = {
        i.target: at for at, i in enumerate(instructions) if i.target is not None and i.target <= at
    }
    ends |= {at: ends.get(at, at) for at, i in enumerate(instructions) if i.name == "for_iter"}
    # A while loop may have two heads, one before its test and one after. They share the later end.
    for head in sorted(ends, reverse=True):
        ends[head] = max(end for other, end in ends.items() if head <= other <= ends[head])
    return ends
