"""The objective for a teacher that is a network of its own, where no exact teacher exists."""

from collections.abc import Callable

from torch import Tensor
from torch.distributions import Distribution, Independent, kl_divergence

from ..common.reductions import Reduction, reduced
from ..common.values import base_of
from .experience import check_weights

__all__ = ["variational_objective"]


def variational_objective(
    q: Distribution,
    p: Distribution,
    *experience: Callable[[Tensor], Tensor],
    alpha: float = 1,
    beta: float = 1,
    draws: int = 1,
    reduction: Reduction = "mean",
) -> Tensor:
    """An unbiased estimate of L = -alpha H(q) - beta E_q[log p] - E_q[f], to minimise over both.

    With an encoder q, a prior p and f = log p(x | z), it is a VAE's negative ELBO. Entropy and KL
    are exact where PyTorch has them. The gradient of the rest comes through `q.rsample`, or
    without one from the score function, with the other draws' mean as the baseline.

    Args:
        q: The teacher. Its first axis is the batch, unless `Independent` declares another.
        p: The student, which broadcasts to q.
        experience: Functions from `[draws, *batch, *event]` values to `[draws, *batch]` scores.
            Any further axes of the scores are summed.

    Example:
        >>> import torch
        >>> from torch.distributions import Normal
        >>> variational_objective(Normal(torch.ones(1, 4), 1.0), Normal(0.0, 1.0))  # the KL
        tensor(2.)
    """
    check_weights(alpha, beta)
    if not isinstance(draws, int) or draws < 1:
        raise ValueError(f"draws must be a whole number of at least 1, but is {draws!r}.")
    if not (isinstance(q, Distribution) and isinstance(p, Distribution)):
        raise TypeError("q and p must be distributions, such as Normal(loc, scale).")
    if not all(map(callable, experience)):
        raise TypeError("Experience must be functions of sampled values. Otherwise use teacher().")
    batch = q.batch_shape if isinstance(q, Independent) else q.batch_shape[:1]
    shape = q.batch_shape + q.event_shape
    p = p.expand(shape[: len(shape) - len(p.event_shape)])
    q, p = (_by_row(x, len(batch)) for x in (q, p))
    values = q.rsample((draws,)) if q.has_rsample else q.sample((draws,))
    sampled = 0.0 * values.new_zeros((draws, *batch))
    for f in experience:
        scores = f(values)
        if scores.shape[: sampled.ndim] != sampled.shape:
            raise ValueError(
                f"Given values of shape {tuple(values.shape)}, experience must return scores whose "
                f"shape starts with {tuple(sampled.shape)}, but got {tuple(scores.shape)}."
            )
        sampled = sampled - scores.unsqueeze(-1).flatten(sampled.ndim).sum(-1)
    exact: Tensor | float = 0.0
    for weight, closed_form, estimate in (
        (beta, lambda: kl_divergence(q, p), lambda: q.log_prob(values) - p.log_prob(values)),
        (beta - alpha, lambda: q.entropy(), lambda: -q.log_prob(values)),
    ):
        try:
            exact = exact + (weight * closed_form() if weight else 0)
        except NotImplementedError:
            sampled = sampled + weight * estimate()
    if not q.has_rsample:
        log_q, costs = q.log_prob(values), sampled.detach()
        baseline = (costs.sum(0) - costs) / max(draws - 1, 1)
        sampled = sampled + (log_q - log_q.detach()) * (costs - baseline)
    return reduced(exact + sampled.mean(0), reduction)


def _by_row(distribution: Distribution, batch_dims: int) -> Distribution:
    """The same with one joint value a row. PyTorch's KL needs both sides wrapped alike."""
    base = base_of(distribution)
    extra = len(base.batch_shape) - batch_dims
    return Independent(base, extra, validate_args=False) if extra else base
