"""Reading SMT-LIB scripts over reals and Booleans into a formula, with the line of each error."""

import re
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import reduce
from itertools import combinations, pairwise
from pathlib import Path
from typing import NamedTuple, NoReturn

from ..budget import Meter
from .graph import COMPARISONS, Formula, Node

__all__ = ["Script", "read_text"]

MAX_BYTES = 20_000_000
MAX_POWER = 1000
MAX_DIGITS = 4000  # of a number in a file. Python converts no more than 4,300.
_DEEPEST = 1_000_000
_TOKEN = re.compile(r'\s+|;.*|(\|[^|]*\||(?:"[^"]*")+|[^\s();|"]+|.)')
_NUMBER = re.compile(r"[-+]?(\d++\.?\d*+|\.\d++)(e[-+]?\d{1,3})?", re.IGNORECASE)
_ORDERS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_IGNORED = ("set-", "get-", "check-sat", "exit", "echo")


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a region's file.")
    return path.read_text("utf-8-sig", "replace")


class _Expression(NamedTuple):
    """A word, or else a list."""

    line: int
    word: str | None
    items: list["_Expression"]


class _Term(NamedTuple):
    node: Node
    boolean: bool


class _Definition(NamedTuple):
    parameters: list[tuple[str, bool]]
    boolean: bool
    body: _Expression


class Script:
    """A file's declarations, definitions and assertions.

    Attributes:
        reals, booleans: The variables' names, in the order of their declarations.
    """

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.reals: list[str] = []
        self.booleans: list[str] = []
        self.definitions: dict[str, _Definition] = {}
        self.assertions: list[_Expression] = []
        self._names: set[str] = set()
        for command in self._parse(text):
            self._note(command)
        if not self.reals and not self.booleans:
            raise ValueError(f"{path} declares no variable. Is it an SMT-LIB file?")

    def fail(self, where: _Expression, problem: str) -> NoReturn:
        raise ValueError(f"{self.path}, line {where.line}: {problem}.")

    def _parse(self, text: str) -> list[_Expression]:
        line, stack = 1, [_Expression(1, None, [])]
        for match in _TOKEN.finditer(text):
            token = match[1]
            if token == "(":
                stack.append(_Expression(line, None, []))
                stack[-2].items.append(stack[-1])
                if len(stack) > _DEEPEST:
                    self.fail(stack[-1], f"brackets may nest at most {_DEEPEST:,} deep")
            elif token == ")" and len(stack) > 1:
                stack.pop()
            elif token in (")", "|", '"'):
                self.fail(_Expression(line, token, []), f"this {token} has no partner")
            elif token:
                stack[-1].items.append(_Expression(line, token.strip("|"), []))
            line += match[0].count("\n")
        if len(stack) > 1:
            self.fail(stack[1], "this ( is never closed. The file may be cut short")
        return stack[0].items

    def _note(self, command: _Expression) -> None:
        head, *rest = command.items or [command]
        match (head.word or "").lower() if command.items else "", rest:
            case "assert", [term]:
                self.assertions.append(term)
            case ("declare-const", [name, sort]) | ("declare-fun", [name, (_, None, []), sort]):
                (self.booleans if self._is_boolean(sort) else self.reals).append(self._fresh(name))
            case "define-const", [name, sort, body]:
                self.definitions[self._fresh(name)] = _Definition([], self._is_boolean(sort), body)
            case "define-fun", [name, parameters, sort, body]:
                typed = [(n, self._is_boolean(s)) for n, s in self.bindings(parameters)]
                self.definitions[self._fresh(name)] = _Definition(
                    typed, self._is_boolean(sort), body
                )
            case word, _ if not word.startswith(_IGNORED):
                self.fail(
                    command,
                    "expected (declare-fun NAME () SORT), (define-fun NAME (...) SORT TERM) or "
                    f"(assert TERM), but found {head.word or '('!r:.40} with {len(rest)} parts",
                )

    def _fresh(self, name: _Expression) -> str:
        if name.word is None or name.word in self._names:
            self.fail(name, f"expected a new name, but found {name.word or '('!r:.40}")
        self._names.add(name.word)
        return name.word

    def _is_boolean(self, sort: _Expression) -> bool:
        if (word := (sort.word or "(").lower()) not in ("real", "bool"):
            self.fail(sort, f"a sort must be Real or Bool, not {sort.word or '('!r:.40}")
        return word == "bool"

    def bindings(self, pairs: _Expression) -> list[tuple[str, _Expression]]:
        if pairs.word or any(len(p.items) != 2 or not p.items[0].word for p in pairs.items):
            self.fail(pairs, "expected a list of (NAME ...) pairs")
        return [(str(pair.items[0].word), pair.items[1]) for pair in pairs.items]

    def build(self, formula: Formula, reals: Sequence[Node], bits: Sequence[Node]) -> "_Builder":
        terms = [*(_Term(node, False) for node in reals), *(_Term(node, True) for node in bits)]
        return _Builder(self, formula, dict(zip(self.reals + self.booleans, terms, strict=True)))

    def alone(self, meter: Meter) -> tuple[Formula, Node, Node]:
        """A formula of its own, with the assertions and the weight."""
        formula = Formula(meter, lambda slot: (0, 0))
        reals = [formula.real(i) for i in range(len(self.reals))]
        bits = [formula.variable(len(reals) + i, 2) for i in range(len(self.booleans))]
        builder = self.build(formula, reals, bits)
        return formula, builder.assertions(), builder.weight()


class _Builder:
    def __init__(self, script: Script, formula: Formula, variables: dict[str, _Term]) -> None:
        self._script, self._formula, self._fail = script, formula, script.fail
        self._variables, self._calling = variables, set[str]()
        self._results: dict[tuple[str, tuple[_Term, ...]], _Term] = {}

    def assertions(self) -> Node:
        return self._formula.and_(*(self._whole(term, True) for term in self._script.assertions))

    def weight(self) -> Node:
        """What `weight` is defined as, or else one."""
        for name, definition in self._script.definitions.items():
            if name.lower() == "weight":
                return self._whole(_Expression(definition.body.line, name, []), False)
        return self._formula.true

    def _whole(self, term: _Expression, boolean: bool) -> Node:
        try:
            return self._nodes(term, [self._term(term, {})], boolean)[0]
        except RecursionError:
            self._fail(term, "this term nests too deeply. Name its parts with let")

    def _nodes(self, where: _Expression, terms: Sequence[_Term], boolean: bool) -> list[Node]:
        if any(term.boolean != boolean for term in terms):
            wanted, found = ("Bool", "Real") if boolean else ("Real", "Bool")
            self._fail(where, f"expected a {wanted} term, but found a {found} one")
        return [term.node for term in terms]

    def _term(self, term: _Expression, scope: Mapping[str, _Term]) -> _Term:
        own: dict[str, _Term] | None = None
        while len(term.items) > 1 and (word := (term.items[0].word or "").lower()) in ("let", "!"):
            if word == "let" and len(term.items) == 3:
                bound = {n: self._term(x, scope) for n, x in self._script.bindings(term.items[1])}
                scope = own = own or dict(scope)
                own |= bound
            elif word == "let":
                self._fail(term, "expected (let (BINDINGS) TERM)")
            term = term.items[2 if word == "let" else 1]
        head, *rest = term.items or [term]
        name, args = head.word or "(", tuple(self._term(item, scope) for item in rest)
        if not args and (known := scope.get(name) or self._variables.get(name)):
            return known
        if name in self._script.definitions:
            return self._call(term, name, args)
        if not args and _NUMBER.fullmatch(name):
            if len(name) > MAX_DIGITS:
                self._fail(term, f"a number may have at most {MAX_DIGITS:,} digits")
            return _Term(self._formula.constant(Fraction(name)), False)
        return self._apply(term, name, args)

    def _call(self, where: _Expression, name: str, args: tuple[_Term, ...]) -> _Term:
        parameters, boolean, body = self._script.definitions[name]
        if [arg.boolean for arg in args] != [sort for _, sort in parameters]:
            self._fail(where, f"the arguments do not fit the definition of {name!r}")
        if (name, args) not in self._results:
            if name in self._calling:
                self._fail(where, f"{name!r} is defined by itself")
            self._calling.add(name)
            self._formula.meter.check(len(self._results))
            scope = {n: arg for (n, _), arg in zip(parameters, args, strict=True)}
            self._results[name, args] = self._term(body, scope)
            self._nodes(body, [self._results[name, args]], boolean)
            self._calling.remove(name)
        return self._results[name, args]

    def _apply(self, where: _Expression, name: str, args: Sequence[_Term]) -> _Term:
        f, word, count = self._formula, name.lower(), len(args)

        def differ(a: Node, b: Node) -> Node:
            return f.if_(a, f.not_(b), b)

        logic: dict[str, tuple[bool, Callable[[list[Node]], Node]]] = {
            "true": (count == 0, lambda xs: f.true),
            "false": (count == 0, lambda xs: f.false),
            "not": (count == 1, lambda xs: f.not_(xs[0])),
            "and": (True, lambda xs: f.and_(*xs)),
            "or": (True, lambda xs: f.or_(*xs)),
            "xor": (count > 1, lambda xs: reduce(differ, xs)),
            "=>": (count > 1, lambda xs: f.or_(*map(f.not_, xs[:-1]), xs[-1])),
        }
        if word in logic and logic[word][0]:
            return _Term(logic[word][1](self._nodes(where, args, True)), True)
        if word == "ite" and count == 3:
            nodes = self._nodes(where, args[:1], True) + self._nodes(
                where, args[1:], args[1].boolean
            )
            return _Term(f.if_(*nodes), args[1].boolean)
        if (word in _ORDERS or word in ("=", "distinct")) and count > 1:
            boolean = args[0].boolean and word not in _ORDERS
            nodes = self._nodes(where, args, boolean)
            if any(node.degree > 1 for node in nodes):
                self._fail(
                    where, "a non-linear term is compared. Only the weight may be non-linear"
                )
            kind = _ORDERS.get(word, "eq" if word == "=" else "ne")
            pairs = combinations(nodes, 2) if word == "distinct" else pairwise(nodes)
            if boolean:
                tests = [differ(*p) if kind == "ne" else f.not_(differ(*p)) for p in pairs]
            else:
                tests = [COMPARISONS[kind](f, *pair) for pair in pairs]
            return _Term(f.and_(*tests), True)
        if word in ("+", "-", "*", "/", "^", "pow", "abs", "to_real") and args:
            return _Term(self._calculate(where, word, self._nodes(where, args, False)), False)
        if word in logic or word in (*_ORDERS, "ite", "=", "distinct"):
            self._fail(where, f"{name!r} cannot take {count} arguments")
        self._fail(where, f"{name!r:.40} is not declared, and is no operator of linear arithmetic")

    def _calculate(self, where: _Expression, word: str, nodes: list[Node]) -> Node:
        f, (first, *rest) = self._formula, nodes

        def times(a: Node, b: Node) -> Node:
            a, b = (b, a) if b.constant else (a, b)
            if a.degree + b.degree > MAX_POWER or max(_length(a), _length(b)) > 2**20:
                self._fail(where, f"this product is too large: the highest degree is {MAX_POWER}")
            return f.sum([(b, a.data)]) if a.constant else f.product(a, b)

        if word == "+":
            return f.add(*nodes)
        if word == "-":
            return f.sum([(first, 1), *((x, -1) for x in rest)] if rest else [(first, -1)])
        if word == "*":
            return reduce(times, nodes)
        if word == "/" and rest:
            if not all(x.constant and x.data for x in rest):
                self._fail(where, "a division by zero, or by a variable, is non-linear")
            return reduce(times, (f.constant(1 / Fraction(x.data)) for x in rest), first)
        if word in ("^", "pow") and len(rest) == 1:
            if not (rest[0].constant and rest[0].integral and 0 <= rest[0].data <= MAX_POWER):
                self._fail(where, f"a power must be a whole number from 0 to {MAX_POWER}")
            return reduce(times, [first] * rest[0].data, f.true)
        if word in ("abs", "to_real") and not rest:
            return f.largest(first, f.sum([(first, -1)])) if word == "abs" else first
        self._fail(where, f"{word!r} cannot take {len(nodes)} arguments")


def _length(node: Node) -> int:
    """The bits that a constant takes."""
    return (node.data.numerator * node.data.denominator).bit_length() if node.constant else 0
