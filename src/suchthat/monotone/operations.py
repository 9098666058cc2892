"""What each supported PyTorch operation does to a stand-in."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .affine import ONE, ZERO, Affine, joined
from .network import Layer
from .standin import OPERATIONS, ROWS, Refusal, StandIn, Tape

_VAST = 1e4  # adding a limit past this to a value would cost the value its precision


def stand_in(tape: Tape, inputs: int) -> StandIn:
    """The model's input."""
    return StandIn(tape, Affine.of(0, inputs), (inputs,))


def _constant(value: Any) -> Tensor:
    if isinstance(value, StandIn):
        raise Refusal("multiplies or divides by a value that depends on the input")
    if isinstance(value, Tensor):
        return value.to("cpu", torch.float64)
    return ONE.new_tensor(value)


def _one_row(value: Any, event: Sequence[int]) -> Tensor:
    """A constant's entries beside one row of the batch."""
    constant = _constant(value)
    if constant.ndim > len(event) and not (constant == constant[:1]).all():
        raise Refusal("treats the rows of a batch differently")
    return constant.expand(ROWS, *event)[0].reshape(-1)


def _broadcast(*operands: Any) -> list[StandIn]:
    """Stand-ins of one shape for all the operands, constants too."""
    first = next(x for x in operands if isinstance(x, StandIn))
    shapes = [getattr(x, "shape", ()) for x in operands]
    shape = torch.broadcast_tensors(*(ONE[0].expand(s) for s in shapes))[0].shape
    return [
        (x if x.shape == shape else _rearrange("expand", x, shape))
        if isinstance(x, StandIn)
        else StandIn(first.tape, Affine({}, _one_row(x, shape[1:])), shape[1:])
        for x in operands
    ]


def _add(a: Any, b: Any, *, alpha: float = 1) -> StandIn:
    a, b = _broadcast(a, b)
    return a.like(a.value.plus(b.value if alpha == 1 else b.value.scaled(alpha * ONE)))


def _multiply(a: Any, b: Any) -> StandIn:
    x, factor = (a, b) if isinstance(a, StandIn) else (b, a)
    x, factor = _broadcast(x, _constant(factor))
    return x.like(x.value.scaled(factor.value.bias))


def _divide(a: Any, b: Any, *, rounding_mode: str | None = None) -> StandIn:
    if rounding_mode:
        raise Refusal("rounds a value that depends on the input")
    return _multiply(a, 1 / _constant(b))


def _matmul(x: Any, matrix: Any) -> StandIn:
    """Multiply along the last axis."""
    matrix = _constant(matrix)
    if not x.event or matrix.ndim > 2:
        raise Refusal("mixes the rows of a batch")
    if x.event[-1] != matrix.shape[0]:
        raise RuntimeError(f"a layer takes {len(matrix)} features, but gets {x.event[-1]}")
    event = (*x.event[:-1], *matrix.shape[1:])
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if len(x.event) > 1:
        matrix = torch.block_diag(*[matrix] * math.prod(x.event[:-1]))
    return StandIn(x.tape, x.value.times(matrix), event)


def _linear(x: StandIn, weight: Any, bias: Any = None) -> StandIn:
    y = _matmul(x, weight.t() if isinstance(weight, Tensor) else weight)
    if bias is None:
        return y
    return y.like(y.value.shifted(_constant(bias))) if len(y.event) == 1 else _add(y, bias)


def _reduce(name: str, x: StandIn, dim: Any = None, keepdim: bool = False) -> StandIn:
    """A sum or a mean, found by applying it to each entry alone."""
    dims = [dim] if isinstance(dim, int) else dim
    if not dims or any(axis % x.ndim == 0 for axis in dims):
        raise Refusal("mixes the rows of a batch")
    entries = ONE.expand(x.value.width).diag().reshape(-1, *x.event)
    matrix = getattr(entries, name)(dim, keepdim)
    return StandIn(x.tape, x.value.times(matrix.reshape(len(matrix), -1)), matrix.shape[1:])


def _batch_norm(
    x: StandIn,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> StandIn:
    if training:
        raise Refusal("normalises by the statistics of the batch")
    scale = (_constant(running_var) + eps).rsqrt() * (1 if weight is None else _constant(weight))
    shift = (0 if bias is None else _constant(bias)) - scale * _constant(running_mean)
    repeats = math.prod(x.event[1:])
    scaled = x.value.scaled(scale.repeat_interleave(repeats))
    return x.like(scaled.shifted(shift.repeat_interleave(repeats)))


def _dropout(x: StandIn, p: float = 0.5, training: bool = True, train: bool = True) -> StandIn:
    if p and training and train:
        raise Refusal("drops units at random (call model.eval(), or pass training=self.training)")
    return x


def _convert(x: Any, *args: Any, **kwargs: Any) -> Any:
    """`to` and its kin, which change nothing but the rounding."""
    targets = [getattr(arg, "dtype", arg) for arg in (*args, *kwargs.values())]
    dtypes = [dtype for dtype in targets if isinstance(dtype, torch.dtype)]
    if not isinstance(x, StandIn):
        return x.to(dtypes[0])
    if not all(dtype.is_floating_point for dtype in dtypes):
        raise Refusal("rounds a value that depends on the input")
    return x.like(x.value).aliasing(x)


def _fill(function: Any, x: StandIn, *args: Any, **kwargs: Any) -> Tensor:
    """A constant that takes only its shape or its type from `x`."""
    return function(torch.empty(x.shape, dtype=x.dtype, device=x.device), *args, **kwargs)


def _rearrange(name: str, x: Any, *args: Any, **kwargs: Any) -> Any:
    """An operation that only moves entries, found by applying it to their numbers."""
    if any(isinstance(arg, StandIn) for arg in args):
        raise Refusal("indexes by a value that depends on the input")
    parts = x if isinstance(x, Sequence) else [x]
    tape = next(part.tape for part in parts if isinstance(part, StandIn))
    values = [
        part.value if isinstance(part, StandIn) else Affine({}, _one_row(part, part.shape[1:]))
        for part in parts
    ]
    whole = joined(values) if len(values) > 1 else values[0]
    numbers = torch.arange(ROWS * whole.width, device=tape.device).reshape(ROWS, -1)
    blocks = numbers.split([value.width for value in values], 1)
    blocks = tuple(block.reshape(part.shape) for block, part in zip(blocks, parts, strict=True))

    def follow(moved: Tensor) -> StandIn:
        if moved.shape[:1] != (ROWS,):
            raise Refusal("moves the batch axis, which must stay first")
        entries = moved.reshape(ROWS, -1) - numbers[:, :1]
        if not (entries == entries[0] % whole.width).all():
            raise Refusal("mixes the rows of a batch")
        result = StandIn(tape, whole.picked(entries[0].cpu()), moved.shape[1:])
        is_view = moved.untyped_storage().data_ptr() == numbers.data_ptr()
        return result.aliasing(parts[0]) if is_view else result

    if isinstance(x, Sequence):
        return follow(getattr(torch, name)(blocks, *args, **kwargs))
    moved = getattr(blocks[0], name)(*args, **kwargs)
    return follow(moved) if isinstance(moved, Tensor) else tuple(map(follow, moved))


def _curve(name: str, function: Any, x: StandIn, *args: Any, **kwargs: Any) -> StandIn:
    """A smooth activation. It can only be the last thing that the model does."""
    if x.value.width > 1:
        raise Refusal(f"applies {name} to several units, and only a single output may have it")
    x.tape.curves.append((x.value, lambda z: function(z, *args, **kwargs), name))
    return x.like(Affine.of(len(x.tape.layers) + len(x.tape.curves), 1))


def _softplus(x: StandIn, beta: float = 1, threshold: float = 20) -> StandIn:
    # PyTorch's own steps down at its threshold, by 2e-9 at the default.
    if threshold < 20:
        raise Refusal("applies a softplus that steps down at its low threshold")
    return _curve("softplus", functional.softplus, x, beta, 40)


def _exponential_unit(name: str, x: StandIn, alpha: float = 1) -> StandIn:
    if alpha < 0:
        raise Refusal(f"applies {name} with a negative alpha, which is not monotone")
    return _curve(name, getattr(functional, name), x, alpha)


def _rectify(x: StandIn, leak: Tensor = ZERO) -> StandIn:
    if x.tape.curves:
        if x.value.width > 1 or leak < 0:
            raise Refusal(f"has further layers after {x.tape.curves[0][2]}")
        return _curve("a rectifier", lambda z: torch.where(z > 0, z, leak * z), x)
    x.tape.layers.append(Layer(x.value.matrices(), x.value.bias, leak))
    return x.like(Affine.of(len(x.tape.layers), x.value.width))


def _prelu(x: StandIn, weight: Any) -> StandIn:
    leak = _constant(weight).reshape(-1)
    return _rectify(x, leak if len(leak) == 1 else leak.repeat_interleave(math.prod(x.event[1:])))


def _extreme(sign: int, a: Any, b: Any = None, **along: Any) -> StandIn:
    """The larger of two values, or the smaller if `sign` is -1."""
    if b is None or isinstance(b, int):
        raise Refusal("takes an extreme along an axis (torch.maximum of two tensors is supported)")
    if not isinstance(a, StandIn):
        a, b = b, a
    if not isinstance(b, StandIn):
        limit = _constant(b)
        if a.tape.curves:
            return _curve("clamp", torch.maximum if sign > 0 else torch.minimum, a, limit.view(1))
        if (limit == -sign * math.inf).all():
            return a.like(a.value)
        if limit.abs().max() > _VAST:
            a, b = limit, a
    return _add(b, _rectify(_multiply(_add(a, b, alpha=-1), sign)), alpha=sign)


def _clamp(x: StandIn, min: Any = None, max: Any = None) -> StandIn:
    for sign, limit in ((1, min), (-1, max)):
        if limit is not None:
            x = _extreme(sign, x, limit if isinstance(limit, StandIn) else _constant(limit))
    return x


_REARRANGING = (
    "cat chunk column_stack concat concatenate expand flatten flip hstack index_select narrow "
    "permute repeat reshape select split squeeze stack transpose unbind unflatten unsqueeze view"
)
_CURVES = (
    *(torch.sigmoid, torch.tanh, torch.exp, torch.expm1, torch.erf, torch.atan),
    *(functional.selu, functional.softsign, functional.hardsigmoid),
)
_FILLS = (
    *(torch.zeros_like, torch.ones_like, torch.full_like),
    *(Tensor.new_zeros, Tensor.new_ones, Tensor.new_full, Tensor.new_tensor),
)
OPERATIONS |= {
    "add": _add,
    "sub": lambda a, b, alpha=1: _add(a, b, alpha=-alpha),
    "rsub": lambda a, b: _add(b, a, alpha=-1),
    "neg": lambda x: x.like(x.value.scaled(-ONE)),
    "mul": _multiply,
    "div": _divide,
    "linear": _linear,
    "matmul": _matmul,
    "mm": _matmul,
    "sum": partial(_reduce, "sum"),
    "mean": partial(_reduce, "mean"),
    "batch_norm": _batch_norm,
    "dropout": _dropout,
    "dropout1d": _dropout,
    "alpha_dropout": _dropout,
    "clone": lambda x: x.like(x.value),
    "getitem": partial(_rearrange, "__getitem__"),
    "relu": _rectify,
    "leaky_relu": lambda x, negative_slope=0.01: _rectify(x, negative_slope * ONE),
    "prelu": _prelu,
    "abs": lambda x: _rectify(x, -ONE),
    "clamp": _clamp,
    "clip": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "hardtanh": lambda x, min_val=-1, max_val=1: _clamp(x, min_val, max_val),
    "relu6": lambda x: _clamp(x, 0, 6),
    "softplus": _softplus,
    "special_expit": partial(_curve, "sigmoid", torch.sigmoid),
    "log_sigmoid": partial(_curve, "logsigmoid", functional.logsigmoid),
    **dict.fromkeys(["max", "maximum"], partial(_extreme, 1)),
    **dict.fromkeys(["min", "minimum"], partial(_extreme, -1)),
    **dict.fromkeys("to type type_as float double cpu contiguous".split(), _convert),
    **{name: partial(_rearrange, name) for name in _REARRANGING.split()},
    **{name: partial(_exponential_unit, name) for name in ("elu", "celu")},
    **{curve.__name__: partial(_curve, curve.__name__, curve) for curve in _CURVES},
    **{fill.__name__: partial(_fill, fill) for fill in _FILLS},
}
