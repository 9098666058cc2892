"""A generator of predicates: source text with branches, loops, helpers and observed values."""

import random

import torch

SIZE, CLASSES = 4, 3


class Writer:
    """Writes `def predicate(y, k, flags)`, which never raises, from a seed."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.loops = []

    def pick(self, *makers):
        return self.random.choice(makers)()

    def position(self):
        return self.random.choice([*self.loops, *self.loops, *map(str, range(SIZE))])

    def number(self, depth=2):
        def below():
            return self.number(depth - 1)

        def test():
            return self.test(depth - 1)

        choose = self.random.choice
        if depth <= 0 or self.random.random() < 0.3:
            entry = f"y[{self.position()}]"
            return choose([entry, entry, f"int({entry})", "a", "b", "k", self.position()])
        return self.pick(
            lambda: f"({below()} {choose('+-+')} {below()})",
            lambda: f"({below()} * y[{self.position()}])",
            lambda: f"({below()} {choose(['%', '//', '*'])} {choose('23')})",
            lambda: f"({below()} if {test()} else {below()})",
            lambda: f"({below()} {choose(['and', 'or'])} {below()})",
            lambda: f"{choose(['min', 'max'])}({below()}, {below()})",
            lambda: f"abs({below()})",
            lambda: f"y[{below()} % {SIZE}]",
            lambda: f"z[{below()} % {SIZE}]",
            lambda: f"TABLE[{below()} % {SIZE}]",
            lambda: f"{self.vector(depth - 1)}.{choose(['sum', 'max', 'argmin'])}()",
            lambda: f"y[{self.mask(depth - 1)}].sum()",
            lambda: f"len({self.vector(depth - 1)}.unique())",
            lambda: f"sum(v for v in {choose(['y', 'kept'])} if v != {below()})",
            lambda: f"helper({below()}, {below()})",
            lambda: choose(["len(kept)", "(kept[-1] if kept else 0)", "len(seen)", "sum(seen)"]),
            lambda: f"tally.get(int({below()}) % 3, 0)",
            lambda: "max(tally, key=lambda key: tally[key], default=1)",
        )

    def vector(self, depth):
        return self.pick(
            lambda: "y",
            lambda: self.random.choice(["y.flip(0)", "y.roll(1)", "y.cumsum(0)", "y[y]", "z"]),
            lambda: f"(y + {self.number(depth - 1)})",
            lambda: f"torch.where(y > {self.number(depth - 1)}, y.flip(0), 1)",
        )

    def mask(self, depth):
        return self.pick(
            lambda: "flags",
            lambda: f"({self.vector(depth)} {self.comparison()} {self.number(depth - 1)})",
            lambda: f"(flags ^ (y == {self.number(depth - 1)}))",
        )

    def comparison(self):
        return self.random.choice(["==", "!=", "<", "<=", ">", ">="])

    def test(self, depth=2):
        def below():
            return self.test(depth - 1)

        choose = self.random.choice
        if depth <= 0 or self.random.random() < 0.4:
            return f"({self.number(depth)} {self.comparison()} {self.number(depth - 1)})"
        return self.pick(
            lambda: f"({below()} {choose(['and', 'or'])} {below()})",
            lambda: f"(not {below()})",
            lambda: f"flags[{self.position()}]",
            lambda: f"{self.mask(depth - 1)}.{choose(['all', 'any'])}()",
            lambda: f"{choose(['all', 'any'])}(v > {self.number(depth - 1)} for v in y[1:])",
            lambda: f"({self.number(depth - 1)} in {choose(['(0, 2)', 'kept', 'y'])})",
        )

    def block(self, depth):
        lines = [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth)]
        return [f"    {line}" for line in lines]

    def loop(self, depth):
        name = f"i{len(self.loops)}"
        self.loops.append(name)
        body = self.block(depth - 1)
        self.loops.pop()
        if self.random.random() < 0.7:
            return [f"for {name} in range({self.random.randint(2, SIZE)}):", *body]
        head = f"while {name} < {SIZE - 1} and {self.test(1)}:"
        return [f"{name} = 0", head, f"    {name} += 1", *body]

    def statement(self, depth):
        choose = self.random.choice
        exits = [
            f"return {self.test(1)}",
            "return False",
            *["break", "continue"] * bool(self.loops),
        ]
        makers = [
            lambda: [f"{choose('ab')} = {self.number()} % 5"],
            lambda: [f"a = a + {self.number(1)} % 3"],
            lambda: [f"z[{self.number(1)} % {SIZE}] {choose(['=', '+='])} {self.number(1)} % 2"],
            lambda: [f"kept.append({self.number(1)} % 3)"],
            lambda: [f"if {self.test(1)}:", f"    {choose(exits)}"],
            lambda: ["if kept:", f"    b = kept.pop({choose(['', '0'])})"],
            lambda: [f"seen.{choose(['add', 'add', 'discard'])}(int({self.number(1)}) % 3)"],
            lambda: [f"tally[int({self.number(1)}) % 3] = {self.number(1)} % 2"],
        ]
        if depth:
            makers += [
                lambda: [f"if {self.test()}:", *self.block(depth - 1)],
                lambda: [f"if {self.test()}:", *self.block(depth - 1), "else:", *self.block(0)],
                lambda: self.loop(depth),
            ]
        return self.pick(*makers)

    def source(self):
        zeros = f"torch.zeros({SIZE}, dtype=torch.int64)"
        start = f"    a, b, kept, seen, tally, z = 0, 1, [], set(), {{}}, {zeros}"
        lines = ["def predicate(y, k, flags):", start, *self.block(2), f"    return {self.test()}"]
        return "\n".join(lines)


def helper(x, y):
    if x > y:
        return x - y
    return 1 if x == y else y + 0


def generate(seed):
    """A predicate with no file behind it, and its source."""
    source = Writer(seed).source()
    namespace = {"torch": torch, "helper": helper, "TABLE": [2, 0, 3, 1]}
    exec(source, namespace)
    return namespace["predicate"], source
