"""The t-norms. Each connective takes log-truths `[arity, ...]`, and gives its own with slopes."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..transforms import refuse_captured

__all__ = ["Godel", "Lukasiewicz", "Product", "Sloped", "TNorm"]

Sloped = tuple[Tensor, Tensor | None]  # a result, and its slope in each input unless all are one

_KNEE = 0.05  # the truth below which the Łukasiewicz loss is a straight line
_FIXED = (
    "A t-norm's own parameters get no gradient, but one of them requires it. Detach it, or to "
    "learn it, write a solver with log_prob(query)."
)


class TNorm:
    """A fuzzy logic, for `solver=`. Subclass it and define `conjunction` to make your own.

    Gradients reach the distributions alone, so a parameter that requires one is refused.

    Example:
        >>> from suchthat import constraint
        >>> class Hamacher(TNorm):
        ...     def conjunction(self, truths):
        ...         return 1 / (1 + (1 / truths - 1).sum(0))
        >>> p = torch.distributions.Bernoulli(torch.tensor([[0.5, 0.5]]))
        >>> constraint(lambda y: y[0] and y[1]).log_prob(p, solver=Hamacher()).exp()
        tensor([0.3333])
    """

    def __init_subclass__(cls) -> None:
        if {"conjunction", "disjunction"} & {*vars(cls)} and cls.log_and is not TNorm.log_and:
            raise TypeError(
                f"{cls.__name__} extends a t-norm that works in logarithms, and would never call "
                "its conjunction or disjunction. Subclass TNorm itself."
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def conjunction(self, truths: Tensor) -> Tensor:
        """The truth of `and`, over the first axis of truths from 0 to 1."""
        raise NotImplementedError("A TNorm must define conjunction(truths).")

    def disjunction(self, truths: Tensor) -> Tensor:
        """The truth of `or`, by default from De Morgan's law."""
        return 1 - self.conjunction(1 - truths)

    def log_and(self, x: Tensor) -> Sloped:
        return _differentiated(self.conjunction, x)

    def log_or(self, x: Tensor) -> Sloped:
        return _differentiated(self.disjunction, x)

    def log_whole(self, x: Tensor) -> Sloped:
        """The outermost conjunction."""
        return self.log_and(x)

    def for_loss(self) -> "TNorm":
        """The logic whose log-truth is minus the loss."""
        return self

    def refuse_parameters(self) -> None:
        """Raise if autograd follows a tensor inside the connectives, since it would get nothing."""
        if type(self).log_and is not TNorm.log_and:
            return
        halves = torch.full((2, 1), 0.5, dtype=torch.float64, device="cpu")
        truth = self.conjunction(halves) + self.disjunction(halves)
        refuse_captured(truth, _FIXED)
        if truth.requires_grad:
            raise NotImplementedError(_FIXED)


def _differentiated(connective: Callable[[Tensor], Tensor], x: Tensor) -> Sloped:
    with torch.inference_mode(False), torch.enable_grad():
        x = x.double().clone().requires_grad_()
        result = connective(x.exp()).log()
        (slopes,) = torch.autograd.grad(result.sum(), x)
    return result.detach(), _finite(slopes)


def _finite(slopes: Tensor) -> Tensor:
    """What is plainly false has no slope."""
    return slopes.nan_to_num_(0.0, 0.0, 0.0)


def _scaled(x: Tensor) -> tuple[Tensor, Tensor]:
    """The largest log-truth, and each truth as a share of that one."""
    top = x.amax(0).clamp_(min=torch.finfo(x.dtype).min)
    return top, (x - top).exp_()


class Product(TNorm):
    """and is ab, and or is a + b - ab.

    Example:
        >>> from suchthat import constraint
        >>> p = torch.distributions.Bernoulli(torch.tensor([[0.5, 0.8]]))
        >>> constraint(lambda y: y[0] and y[1]).log_prob(p, solver=Product()).exp()
        tensor([0.4000])
    """

    def log_and(self, x: Tensor) -> Sloped:
        return x.sum(0), None

    def log_or(self, x: Tensor) -> Sloped:
        top, shares = _scaled(x)
        false = x.expm1().neg_()
        if len(x) == 2:
            others = false.flip(0)
            total, none = shares[0].addcmul(shares[1], false[0]), false[0] * false[1]
        else:
            one = torch.ones_like(x[:1])
            before = torch.cat([one, false[:-1]]).cumprod(0)
            others = before * torch.cat([one, false[1:].flip(0)]).cumprod(0).flip(0)
            total, none = (shares * before).sum(0), before[-1] * false[-1]
        # The first true input keeps a small result's digits, and the complement a large one's.
        result = torch.where(none < 0.5, none.neg().log1p_(), top.add_(total.log()))
        return result, shares.mul_(others).div_(total.clamp_(min=0.5))


class Godel(TNorm):
    """and is the least truth, and or is the greatest. Ties share the gradient.

    Example:
        >>> from suchthat import constraint
        >>> p = torch.distributions.Bernoulli(torch.tensor([[0.5, 0.8]]))
        >>> constraint(lambda y: y[0] and y[1]).log_prob(p, solver=Godel()).exp()
        tensor([0.5000])
    """

    def log_and(self, x: Tensor) -> Sloped:
        return self._chosen(x, x.amin(0))

    def log_or(self, x: Tensor) -> Sloped:
        return self._chosen(x, x.amax(0))

    @staticmethod
    def _chosen(x: Tensor, result: Tensor) -> Sloped:
        ties = torch.eq(x, result, out=torch.empty_like(x))
        return result, ties.div_(ties.sum(0))


class Lukasiewicz(TNorm):
    """and is max(0, a + b - 1), and or is min(1, a + b).

    A long conjunction is mostly 0. So below a truth of 0.05 the loss follows its tangent, which
    grows with the conjuncts' total falsity.

    Example:
        >>> from suchthat import constraint
        >>> p = torch.distributions.Bernoulli(torch.tensor([[0.5, 0.8]]))
        >>> constraint(lambda y: y[0] and y[1]).log_prob(p, solver=Lukasiewicz()).exp()
        tensor([0.3000])
    """

    def log_and(self, x: Tensor) -> Sloped:
        truth = self._unclipped(x).clamp_(min=0)
        return truth.log(), x.exp().mul_(_finite(1 / truth))

    def log_or(self, x: Tensor) -> Sloped:
        top, shares = _scaled(x)
        total = shares.sum(0)
        result = top.add_(total.log())
        slopes = shares.mul_((result < 0) / total.clamp_(min=1))
        return result.clamp_(max=0), slopes

    @staticmethod
    def _unclipped(x: Tensor) -> Tensor:
        return x.expm1().sum(0).add_(1)

    def log_whole(self, x: Tensor) -> Sloped:
        return (x[0], None) if len(x) == 1 else self.log_and(x)

    def for_loss(self) -> TNorm:
        return Hinged()


class Hinged(Lukasiewicz):
    """The same, with a log-truth that goes on in a straight line. It is never `-inf`."""

    def log_whole(self, x: Tensor) -> Sloped:
        truth = self._unclipped(x)
        above = truth.clamp(min=_KNEE)
        line = (truth - _KNEE).clamp_(max=0) / _KNEE
        return above.log() + line, x.exp().div_(above)
