"""The circuit engine obeys the laws, for chosen predicates and for generated ones."""

import inspect

import pytest
import torch
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from laws import Case, DiscreteLaws, from_logits
from oracle import Enumeration, assert_compiles_right, classes
from programs import CLASSES, SIZE, generate
from torch.distributions import Bernoulli, Categorical, OneHotCategorical


def several_arguments():
    shapes = [(3, 2), (3, 3), (3, 2, 2)]
    parameters = tuple(
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes
    )

    def arguments(a, b, c):
        limits = torch.tensor([1, 2, 3])
        return (
            Bernoulli(a.sigmoid()),
            limits,
            Categorical(b.softmax(-1)),
            OneHotCategorical(logits=c),
            1,
        )

    return Case(lambda a, k, b, c, step: a.sum() + step * b + c[0, 1] == k, arguments, parameters)


CASES = {
    "unused variables": lambda: Case(lambda y: y[1] or y[3], *from_logits(2, 5)),
    "independent parts": lambda: Case(lambda y: y[::2] != y[1::2], *from_logits(17, 6)),
    "always true": lambda: Case(lambda y: True, *from_logits(2, 2, 3, kind=Categorical)),
    "one solution": lambda: Case(lambda y: y == torch.tensor([1, 0, 1]), *from_logits(1, 3)),
    "one variable": lambda: Case(lambda y: y % 3 == 1, *from_logits(2, 40, kind=Categorical)),
    "permutations": lambda: Case(
        lambda y: y.sum(0) == 1, *from_logits(2, 3, 3, kind=OneHotCategorical)
    ),
    "observed totals": lambda: Case(
        lambda y, total: y.sum() == total,
        *from_logits(3, 2, 10, kind=Categorical, observed=[torch.tensor([0, 9, 14])]),
    ),
    "observed sizes": lambda: Case(
        lambda y, size: y[:size].any(), *from_logits(3, 4, observed=[torch.tensor([3, 1, 3])])
    ),
    "several arguments": several_arguments,
}


class TestCircuits(DiscreteLaws):
    @pytest.fixture(params=CASES)
    def case(self, request):
        return CASES[request.param]()


observed_values = st.tuples(
    st.lists(st.integers(-1, 4), min_size=2, max_size=2),
    st.lists(st.lists(st.booleans(), min_size=SIZE, max_size=SIZE), min_size=2, max_size=2),
).map(lambda values: [torch.tensor(value) for value in values])


@settings(max_examples=200)
@given(st.integers(0, 2**32), observed_values)
@example(4988, [torch.tensor([0, 1]), torch.eye(2, SIZE).bool()])
def test_generated_predicates_compile_right(seed, observed):
    assert_compiles_right(generate(seed)[0], classes(SIZE, CLASSES), *observed)


@settings(max_examples=25)
@given(st.integers(0, 2**32), observed_values, st.sampled_from([Bernoulli, Categorical]))
def test_generated_predicates_obey_every_law(seed, observed, kind):
    shape = (2, SIZE, CLASSES) if kind is Categorical else (2, SIZE)
    case = Case(generate(seed)[0], *from_logits(*shape, kind=kind, observed=observed))
    truth = Enumeration(case.predicate, *case.args())
    assume(truth.holds.any(0).all() and not truth.holds.all())
    torch.manual_seed(seed)
    for name, law in inspect.getmembers(DiscreteLaws(), inspect.ismethod):
        if name.startswith("test"):
            law(*(case, truth)[: len(inspect.signature(law).parameters)])
