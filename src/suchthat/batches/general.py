"""Any distribution as a random argument: its kind, its rows and its padding."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.distributions import (
    Bernoulli,
    Categorical,
    Distribution,
    Independent,
    MixtureSameFamily,
    MultivariateNormal,
    Normal,
    OneHotCategorical,
)

from ..common.ragged import spread
from ..common.variables import Variables
from ..discrete.argument import Discrete, declared_batch_dims
from ..errors import UnsupportedError
from .arguments import Arguments
from .flat import flat_shape

__all__ = [
    "LISTED",
    "dtype_of",
    "innermost",
    "log_weights",
    "outlined",
    "random_in",
    "rearranged",
    "support_of",
    "unpadded",
    "variables_of",
]

LISTED = (Bernoulli, Categorical, OneHotCategorical)  # whose values the formula can list


def random_in(values: Mapping[str, Any]) -> dict[str, Distribution]:
    return {name: x for name, x in values.items() if isinstance(x, Distribution)}


def outlined(arguments: Arguments) -> Arguments:
    """The same call with plain Normals of the same shapes, so that a `Batch` can sort the rest."""
    values = dict(arguments.values)
    for name, distribution in random_in(values).items():
        shape, dims = flat_shape(distribution), declared_batch_dims(distribution)
        if dims is None and not distribution.batch_shape:
            raise ValueError(
                f"Argument {name!r} has batch shape (), but needs an axis for the batch. For one "
                "example, use unsqueeze(0) on its parameters."
            )
        one = torch.ones((), device="cpu").expand(shape)
        normal = Normal(one, one, validate_args=False)
        values[name] = normal if dims is None else Independent(normal, len(shape) - dims)
    return Arguments(values, arguments.positional)


def innermost(distribution: Any) -> Distribution:
    """What is left without `Independent` and `MixtureSameFamily`."""
    if isinstance(distribution, MixtureSameFamily):
        return innermost(distribution.component_distribution)
    if isinstance(distribution, Independent):
        return innermost(distribution.base_dist)
    return distribution


def support_of(distribution: Distribution) -> Any:
    try:
        return distribution.support
    except NotImplementedError:
        return None


def dtype_of(distribution: Distribution) -> torch.dtype:
    """The float type of the parameters."""
    own = list(vars(innermost(distribution)).values())
    for x in own:
        if isinstance(x, Tensor) and x.is_floating_point():
            return x.dtype
    inner = [x for x in own if isinstance(x, Distribution)]
    if inner:
        return dtype_of(inner[0])
    dtype = distribution.sample().dtype
    return dtype if dtype.is_floating_point else torch.get_default_dtype()


def variables_of(distribution: Distribution, event: tuple[int, ...]) -> Variables | None:
    """What the formula takes values of this shape for. Other whole numbers it cannot take."""
    base = innermost(distribution)
    if isinstance(base, LISTED):
        kind = Discrete.of("y", base, 0).variables
        return kind.reshaped(event[:-1] if kind.one_hot else event)
    if getattr(support_of(base), "is_discrete", False):
        return None
    return Variables(event, real=dtype_of(base), degree=2)


def log_weights(mixture: MixtureSameFamily) -> Tensor:
    """`[*batch, components]`, normalised. A weight of zero stays so."""
    weights = Discrete.of("weights", mixture.mixture_distribution, 0)
    logs = weights.log_probs().to(weights.parameter.device).reshape(weights.parameter.shape)
    return logs.expand(mixture.component_distribution.batch_shape)


def rearranged(distribution: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A distribution whose parameters have had their leading batch axes changed."""
    kind = type(distribution)
    if isinstance(distribution, Independent):
        base = rearranged(distribution.base_dist, change)
        return Independent(base, distribution.reinterpreted_batch_ndims, validate_args=False)
    if isinstance(distribution, MixtureSameFamily):
        components = distribution.component_distribution
        weights = distribution.mixture_distribution.expand(components.batch_shape[:-1])
        return MixtureSameFamily(
            rearranged(weights, change), rearranged(components, change), validate_args=False
        )
    if isinstance(distribution, LISTED):
        argument = Discrete.of("y", distribution, 0)
        return argument.distribution(change(argument.parameter))
    if isinstance(distribution, MultivariateNormal):
        loc, root = change(distribution.loc), change(distribution.scale_tril)
        return MultivariateNormal(loc, scale_tril=root, validate_args=False)
    if hasattr(distribution, "rearranged"):
        return distribution.rearranged(change)
    if kind.__module__.startswith("torch.distributions."):
        names = [*distribution.arg_constraints]
        if "probs" in names and "logits" in names:
            names.remove("logits" if "probs" in vars(distribution) else "probs")
        if names and kind.__name__ in _MADE_OF_ITS_ARGUMENTS:
            parameters = {name: change(getattr(distribution, name)) for name in names}
            return kind(**parameters, validate_args=False)
    raise UnsupportedError(
        f"The rows of a {kind.__name__} cannot be taken apart, as this query needs. Give it as a "
        "batch of its own, without index= or other mixtures."
    )


_MADE_OF_ITS_ARGUMENTS = frozenset(
    """
    Beta Binomial Cauchy Chi2 ContinuousBernoulli Dirichlet Exponential FisherSnedecor Gamma
    Geometric Gumbel HalfCauchy HalfNormal InverseGamma Kumaraswamy Laplace LogNormal
    LowRankMultivariateNormal NegativeBinomial Normal Pareto Poisson StudentT Uniform VonMises
    Weibull
    """.split()
)


def unpadded(distribution: Any, present: Tensor) -> Distribution:
    """A distribution whose absent entries copy a present one, and so get no gradient."""
    if isinstance(distribution, Independent):
        base = unpadded(distribution.base_dist, present)
        return Independent(base, distribution.reinterpreted_batch_ndims, validate_args=False)
    if present.ndim > len(distribution.batch_shape):
        if not isinstance(distribution, MixtureSameFamily):
            return distribution
        present = present.unsqueeze(len(distribution.batch_shape))
        components = unpadded(distribution.component_distribution, present)
        return MixtureSameFamily(distribution.mixture_distribution, components, validate_args=False)
    present = present.expand(distribution.batch_shape[: present.ndim])
    if present.all():
        return distribution
    first = int(present.flatten().byte().argmax())

    def fill(x: Tensor) -> Tensor:
        example = x.detach().flatten(0, present.ndim - 1)[first]
        return x.where(spread(present, x.ndim).to(x.device), example)

    try:
        return rearranged(distribution, fill)
    except UnsupportedError:  # its padding must then be valid as it is
        return distribution
