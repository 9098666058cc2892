"""Running every snapshot of a model, and seeing what enters its last linear layers."""

import copy
import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from ..errors import UnsupportedError
from .snapshots import Snapshots, State, at_least_float32, full_name, linear_layers

Spread = float | tuple[float, float]
_SCALES = [2.0**power for power in sorted(range(-8, 17), key=abs)]  # a tie goes to the mildest
_TRANSPARENT = nn.Identity, nn.Dropout, nn.Flatten


class Box(nn.Module):
    """The midpoints and ranges of one linear layer's weights. A missing bias is fixed at zero."""

    weight: Tensor
    weight_range: Tensor
    bias: Tensor
    bias_range: Tensor

    def __init__(self, snapshots: Snapshots, name: str, layer: nn.Linear) -> None:
        super().__init__()
        weight = snapshots.box(full_name(name, "weight"))
        absent = weight[0].new_zeros(2, layer.out_features)
        bias = absent if layer.bias is None else snapshots.box(full_name(name, "bias"))
        like = at_least_float32(layer.weight[:0])
        for part, (middle, width) in ("weight", weight), ("bias", bias):
            self.register_buffer(part, middle.to(like))
            self.register_buffer(f"{part}_range", width.to(like))


class Call(NamedTuple):
    """A linear layer of one snapshot, as it ran."""

    number: int
    layer: nn.Linear
    input: Tensor
    output: Tensor

    def again(self) -> Tensor:
        """The output, before anything changed it in place."""
        return nn.functional.linear(self.input, self.layer.weight, self.layer.bias)


class _Tape(NamedTuple):
    numbers: list[int]
    calls: deque[Call]


_TAPE: ContextVar[_Tape | None] = ContextVar("tape", default=None)


def _record(number: int, layer: nn.Linear, input: Tensor) -> Tensor:
    """A linear layer's `forward`, which writes to this thread's tape. A hook costs much more."""
    output = nn.functional.linear(input, layer.weight, layer.bias)
    if tape := _TAPE.get():
        tape.numbers.append(number)
        tape.calls.append(Call(number, layer, input, output))
    return output


class Ensemble(nn.Module):
    """A frozen copy of a model for each snapshot, and what both predictors do with them."""

    spreads: Tensor
    scale: Tensor

    def __init__(self, snapshots: Snapshots, spread: Spread) -> None:
        super().__init__()
        if not isinstance(snapshots, Snapshots):
            raise TypeError(
                f"Expected Snapshots, not a {type(snapshots).__name__}. Make Snapshots(model) "
                "before training, and call its collect() after each epoch."
            )
        if len(snapshots) < 2:
            raise ValueError(
                f"At least two snapshots are needed, and there are {len(snapshots)}. Call "
                "snapshots.collect() after each epoch, and build the predictor after training."
            )
        tensors, layers = snapshots.tensors(), linear_layers(snapshots.model)
        plain = {name: layer for name, layer in layers.items() if _is_plain(layer)}
        if last := _known_last_layer(snapshots.model):
            if last not in plain.values():
                raise _unsuitable(f"It ends in {type(last).__name__}.")
            self._check_outputs(last.out_features)
        if not plain:
            raise _unsuitable("It has no plain one.")
        self.boxes = nn.ModuleList(Box(snapshots, *entry) for entry in plain.items())
        self.members = nn.ModuleList(
            _frozen(snapshots, tensors, snapshots[i]) for i in range(len(snapshots))
        )
        for member in self.members:
            for number, name in enumerate(plain):
                layer = member.get_submodule(name)
                layer.forward = partial(_record, number, layer)  # type: ignore[arg-type]
        like = next(self.boxes.buffers())
        self.register_buffer("spreads", _ladder(spread, len(snapshots)).to(like))
        self.register_buffer("scale", like.new_ones(()))

    def train(self, mode: bool = True) -> Self:
        """The snapshots stay in evaluation mode."""
        self.training = mode
        return self

    @torch.no_grad()
    def calibrate(self, x: Any, y: Tensor) -> Self:
        """Set `scale`, a factor on every range, to the power of two that suits held-out rows."""
        shape, readings = self._read((x,), {})
        y = torch.as_tensor(y, device=self.scale.device)
        if y.shape not in (shape, (*shape, 1)) or not y.numel() or not y.isfinite().all():
            raise ValueError(
                f"y must hold a finite target for each of one or more rows, in shape {list(shape)}."
                f" Got shape {list(y.shape)}."
            )
        readings = list(readings)
        predictions = (self._predict(shape, readings, self.spreads * s) for s in _SCALES)
        scores = [float(p.log_prob(y.reshape(shape)).mean()) for p in predictions]
        self.scale.fill_(_SCALES[scores.index(max(scores))])
        return self

    def _check_outputs(self, count: int) -> None:
        raise NotImplementedError

    def _read(self, args: Any, kwargs: Any) -> tuple[torch.Size, Iterable[Any]]:
        """The batch shape, and what the prediction needs from the snapshots."""
        raise NotImplementedError

    def _predict(self, shape: torch.Size, readings: Iterable[Any], spreads: Tensor) -> Distribution:
        raise NotImplementedError

    def _passes(self, args: Any, kwargs: Any, depth: int = 1) -> Iterator[deque[Call]]:
        """The last `depth` linear layers of each snapshot in turn, from the newest."""
        expected = None
        for member in reversed([*self.members]):
            token = _TAPE.set(tape := _Tape([], deque(maxlen=depth)))
            try:
                output = member(*args, **kwargs)
            finally:
                _TAPE.reset(token)
            if expected is None:
                expected = tape.numbers[-depth:]
                _check_ending(tape, output)
                self._check_outputs(output.shape[-1])
            elif tape.numbers[-depth:] != expected:
                raise _unsuitable("Its snapshots end in different layers.")
            yield tape.calls

    def _box(self, call: Call) -> Box:
        return self.boxes[call.number]  # type: ignore[return-value]


def rows(tensor: Tensor) -> Tensor:
    """As a matrix, in float32 or wider."""
    return at_least_float32(tensor if tensor.ndim == 2 else tensor.reshape(-1, tensor.shape[-1]))


def alike(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and (a.equal(b) or a.allclose(b.to(a), equal_nan=True))


def _check_ending(tape: _Tape, output: Any) -> None:
    if not isinstance(output, Tensor):
        raise _unsuitable(f"It returns a {type(output).__name__}.")
    last = tape.calls[-1] if tape.calls else None
    if not (last and output.is_set_to(last.output) and alike(output, last.again())):
        raise _unsuitable("Its result is not that of the last one to run.")
    if any(tape.numbers.count(call.number) > 1 for call in tape.calls):
        raise _unsuitable("A layer to be collapsed runs more than once, and needs its own copy.")


def _unsuitable(cause: str) -> UnsupportedError:
    return UnsupportedError(
        f"The model's last layer must be a plain nn.Linear, whose output it returns. {cause} End "
        "the model in one nn.Linear, and leave any softmax or softplus to the loss."
    )


def _is_plain(layer: nn.Linear) -> bool:
    """Whether a layer's own parameters are its weights, as they are not under `weight_norm`."""
    parts = (layer.weight, layer.bias) if layer.bias is not None else (layer.weight,)
    own = all(isinstance(part, nn.Parameter) for part in parts)
    return own and type(layer).forward is nn.Linear.forward


def _known_last_layer(module: Any) -> Any:
    """The last layer, if that is clear without running the model."""
    if isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
        layers = [layer for layer in module if not isinstance(layer, _TRANSPARENT)]
        return _known_last_layer(layers[-1]) if layers else None
    return None if linear_layers(module).keys() - {""} else module


def _frozen(snapshots: Snapshots, tensors: State, state: State) -> nn.Module:
    """A copy of a model with a snapshot's tensors in place of its own."""
    held = (value for module in snapshots.model.modules() for value in vars(module).values())
    copies: dict[int, Any] = {id(snapshots): None}  # a model may hold its own snapshots
    copies |= {id(t): t.detach() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    for name, own in tensors.items():
        value = state[name].to(own, copy=True)
        copies[id(own)] = nn.Parameter(value, False) if isinstance(own, nn.Parameter) else value
    return copy.deepcopy(snapshots.model, copies).eval()


def _ladder(spread: Spread, count: int) -> Tensor:
    """A factor for each snapshot, from the newest: the middles of equal steps in the logarithm."""
    least, most = spread if isinstance(spread, tuple | list) else (spread, spread)
    if not (0 < least <= most < math.inf or least == most == 0):
        raise ValueError(
            f"spread must be a finite factor of zero or more, or (least, most) with 0 < least <= "
            f"most. Got {spread!r}."
        )
    steps = (torch.arange(count, dtype=torch.float64) + 0.5) / count
    return least * (most / least if least else 1) ** steps
