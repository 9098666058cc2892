"""Ordinary Python means in a compiled predicate what it means when it runs."""

import collections
import dataclasses
import functools
import inspect
import itertools
import math
import operator
import types

import pytest
import torch
from oracle import assert_compiles_right, classes

from suchthat import constraint
from suchthat.tracing import prelude
from suchthat.tracing.bytecode import translate

PREDICATES = []
TABLE = [[0, 2, 1], [1, 1, 0], [2, 0, 2]]
NAMES = {0: "zero", 1: "one", 2: "two"}


def case(predicate):
    PREDICATES.append(predicate)
    return predicate


@case
def short_circuits(y):
    return (y[0] and not y[1]) or (y[2] == 1 if y[3] else 0 < y[0] < y[1])


@case
def logic_gives_operands(y):
    return (y[0] or y[1]) + (y[2] and 5) == 7


@case
def guards_an_error(y):
    return y[0] != 0 and 4 // y[0] == 2 * y[1] and (y[2] == 2 or y[y[2] + 2] == 1)


@case
def returns_early(y):
    count = 0
    for value in y:
        if value == 2:
            count += 1
        if count > 1:
            return False
    return True


@case
def resets_a_run(y):
    run = 0
    for value in y:
        run = run + 1 if value else 0
        if run >= 3:
            return False
    return y[0] < 2


@case
def adds_tensors_to_an_int(y):
    total = 0
    for value in y:
        if value > y[0]:
            total += value
            total += 1
    return total == 5


@case
def breaks_and_continues(y):
    total = 0
    for i, value in enumerate(y):
        if value == 0:
            continue
        if value == 2:
            break
        total += i
    else:
        total = -total
    return total > 0 or i == 1


@case
def nests_loops(y):
    hits = 0
    for i in range(4):
        for j in range(i):
            if y[i] == y[j]:
                break
            if y[i] < y[j]:
                hits += j + 1
    return hits % 2 == 1


@case
def loops_while(y):
    i = total = 0
    while i < 4 and y[i]:
        i += 1
        if y[i - 1] == 1:
            continue
        total += i
    return total in (1, 3)


@case
def breaks_from_while_true(y):
    found = 0
    for start in range(2):
        i = start
        while True:
            if i == 4 or y[i] == 0:
                break
            i += 1
        found += i
    return found == 4


@case
def runs_euclid(y):
    a, b = int(y[0] + 3 * y[1]), int(y[2] + 3 * y[3])
    while b:
        a, b = b, a % b
    return a == 1


@case
def chases_pointers(y):
    seen, at, steps = [False] * 4, 3, 0
    while not seen[at]:
        seen[at] = True
        at, steps = int(y[at]), steps + 1
    return steps == 3


@case
def keeps_a_string_state(y):
    state = "outside"
    for tag in y:
        if tag == 2 and state == "outside":
            return False
        state = "outside" if tag == 0 else "inside"
    return state.startswith("in")


@case
def keeps_none(y):
    previous = None
    for value in y:
        if value == 0:
            continue
        if previous is not None and previous == value:
            return False
        previous = value
    return previous is not None


@case
def runs_an_automaton(y):
    state = 0
    for symbol in y:
        state = TABLE[state][symbol]
    return state == 1


@case
def looks_up_names(y):
    return len(NAMES[y[0].item()] + NAMES.get(int(y[1]) + 1, "")) == 6


@case
def formats_text(y):
    return "12" in f"{y[0]}{y[1].item():d}{int(y[2])!r}" + "".join(str(int(v)) for v in y[3:])


@case
def uses_builtins(y):
    return max(y) - min(y[0], y[1]) == sum(y[2:]) and any(v == 1 for v in y) and all(y + 1)


@case
def uses_keys(y):
    return max(range(4), key=lambda i: y[i]) > min([i for i in range(4) if y[i]], default=0)


@case
def sorts(y):
    order = sorted(range(4), key=lambda i: y[i], reverse=True)
    return sorted(y.tolist())[1:3] == [1, 1] and order[0] != 1


@case
def filters(y):
    kept = [v for v in y if v > 0]
    return len(kept) > 1 and all(a <= b for a, b in itertools.pairwise(kept)) and kept[-1] == 2


@case
def enumerates_a_filter(y):
    return sum(i * v for i, v in enumerate(filter(None, y))) == 3


@case
def maps_and_reduces(y):
    doubled = map(lambda v: 2 * v, y.tolist())  # noqa: C417
    return functools.reduce(operator.xor, doubled) == math.prod(v + 1 for v in y[:1]) * 2


@case
def finds_the_first(y):
    return next((i for i, v in enumerate(y) if v == 2), -1) == y[3]


@case
def appends(y):
    seen = []
    for value in y[:3]:
        if value in seen:
            return False
        if value != 1:
            seen.append(value)
    seen += [y[3]]
    return seen.count(2) == 1 and seen.index(2) == 0


@case
def uses_a_stack_after_early_returns(y):
    stack = [0]
    for value in y:
        if value == 2:
            return False
        stack.append(value + stack.pop())
    return stack.pop() == 2


@case
def uses_sets(y):
    seen = set()
    for value in y.tolist():
        if value and value in seen:
            return False
        seen.add(value)
    return len(seen) == len({int(v) for v in y[1:]}) and seen >= {1}


@case
def counts_distinct(y):
    return len(set(y.tolist())) == 2 and {(int(y[0]), 1)} <= {(0, 1), (2, 1)}


@case
def counts_in_dictionaries(y):
    plain, default = {}, collections.defaultdict(int)
    for value in y.tolist():
        plain[value] = plain.get(value, 0) + 1
        default[value % 2] += 1
    return max(plain.values()) == default[0] and 1 in plain


@case
def counts_with_counter(y):
    return collections.Counter(y.tolist()).most_common(1)[0] == (1, 2)


@case
def counts_in_a_list(y):
    counts = [0] * 3
    for value in y:
        counts[value] += 1
    first, *rest = counts
    return first < max(rest)


@case
def uses_closures(y):
    count = 0

    def note(value, *, step=1):
        nonlocal count
        if value:
            count += step
        return count

    for i in range(4):
        if y[i] != 1 and any(y[j] == 1 for j in range(i)):
            note(y[i], step=i)
    return note(0) > 2


@case
def yields(y):
    def rises(values):
        for a, b in zip(values, values[1:], strict=False):  # noqa: RUF007
            if a > b:
                return
            if a < b:
                yield b - a

    def both():
        yield from rises(y)
        yield from (v for v in y if v == 2)

    return sum(both()) == 3


@case
def recurses(y):
    def down(n):
        return 0 if n <= 0 else 1 + down(n - 2)

    return down(y.sum()) == 2


def _helper(*values, scale=1, **named):
    return scale * sum(values) + named["offset"]


@functools.cache
def _cached(value):
    return value * value


@case
def passes_arguments(y):
    partial = functools.partial(_helper, y[0], offset=_cached(int(y[3])))
    return partial(*y[1:3], **{"scale": 2}) == 5  # noqa: PIE804


@dataclasses.dataclass
class Tally:
    limit: int
    count: int = 0

    @property
    def full(self):
        return self.count >= self.limit

    def add(self, value):
        if not self.full:
            self.count += value

    def __call__(self):
        return self.count


Pair = collections.namedtuple("Pair", "low high")


@case
def uses_objects(y):
    tally = Tally(2)
    for value in y.tolist():
        tally.add(value)
    pair = Pair(y[0], y[1]) if y[0] < y[1] else Pair(y[1], y[0])
    return tally() == pair.high + 1


@case
def catches_errors(y):
    try:
        return NAMES[int(y[0] + y[1])] == "two"
    except KeyError:
        with torch.no_grad():
            return y[2] > y[3]


@case
def matches(y):
    match y.tolist():
        case [0, *_]:
            return y[1] == 1
        case [a, b, _, 2] if a > b:
            return True
    return False


@case
def calculates_in_python(y):
    a, b, c, d = y.tolist()
    quotient, remainder = divmod(a + 3 * b, 2)
    return round(quotient / 3 + 0.1 * c) + (a > b) + (c > d) == math.gcd(remainder, d) + abs(a - d)


@case
def starts_from_infinity(y):
    best = math.inf
    for value in y.tolist():
        if value:
            best = min(best, value / 2)
    return best > 0.5


@case
def asks_for_types(y):
    assert isinstance(y, torch.Tensor) and torch.is_tensor(y[0]) and y.max() < 3
    return isinstance(y[0].item(), int) and (bool(y[0]) is True) and type(y[1]) is torch.Tensor


@case
def loops_a_random_number_of_times(y):
    return sum(y[i] for i in range(y[3] + 1)) == 2 and (n := y[0] + 1) < 3 and n > 0


@case
def chooses_a_function(y):
    combine = operator.add if y[0] else max
    return combine(y[1], y[2]) == len(y[:2] if y[3] else y)


distinct = constraint(lambda a, b: a != b)


@case
def uses_another_constraint(y):
    return all(distinct(a, b) for a, b in itertools.combinations(y[:3], 2))


@case
def imports(y):
    from math import comb

    return comb(4, y[0]) > 3 * y[1]


@case
def meets_an_impossible_branch(y):
    return all((y[i:] != 0).all() for i in range(4) if y[i] == 2) and all(
        v != 0 for v in y if v == 1
    )


@case
def matches_brackets(y):
    stack = []
    for value in y.tolist():
        if value:
            stack.append(value)
        elif not stack or stack.pop() != 1:
            return False
    return sum(stack) < 3


@case
def keeps_a_window(y):
    window, seen = collections.deque(maxlen=2), {0, 1}
    for value in y.tolist():
        if value:
            window.append(value)
        else:
            seen.discard(len(window))
    return sum(window) == len(seen) + 2


@case
def orders_a_dictionary(y):
    places = {}
    for i, value in enumerate(y.tolist()):
        places.setdefault(value, []).append(i)
    if y[0] == y[3]:
        del places[int(y[0])]
    places[2] = [0]
    return max(places, key=lambda key: len(places[key])) == 1 or list(places.keys())[-1] == 0


@case
def groups_runs(y):
    return max(len(list(group)) for _, group in itertools.groupby(y.tolist())) == 2


@case
def zips_strings(y):
    tags = [NAMES[value] for value in y.tolist()]
    return all(a[0] != b[0] for a, b in itertools.pairwise(tags)) or tuple(y.tolist()) in {(1,) * 4}


@case
def catches_a_random_error(y):
    try:
        return torch.tensor([1, 0])[y[0]] == 2 // y[1].item() or (y[2] == 1).item() is True
    except (IndexError, ZeroDivisionError):
        return y[3] == 0


@pytest.mark.parametrize("predicate", PREDICATES)
def test_matches_enumeration(predicate):
    assert_compiles_right(predicate, classes(4, 3))


def test_entities_and_relations():
    def based_in(entities, relations):
        first, second = (relations == 1).nonzero(), (relations == 2).nonzero()
        return all(entities[first] == 2) and all(entities[second] == 1) and len(first) <= 1

    assert_compiles_right(based_in, classes(3, 3), classes(3, 3, seed=1))


def test_only_try_with_and_match_run_natively():
    """A function that the interpreter cannot run is still right, but splits into cases."""

    def interpreted(code):
        inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
        return translate(code) is not None and all(map(interpreted, inner))

    functions = [*PREDICATES, *(x for x in vars(prelude).values() if inspect.isfunction(x))]
    assert {f for f in functions if not interpreted(f.__code__)} <= {
        catches_errors,
        catches_a_random_error,
        matches,
    }
