"""From a user's module to a `Network`, by running it on a stand-in.

This happens at every query. Nothing is kept, so no change to the model can leave an answer stale.
"""

import itertools
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from ..errors import UnsupportedError
from .affine import ONE
from .network import Curve, Layer, Network
from .operations import stand_in
from .standin import Refusal, StandIn, Tape

_SUPPORTED = (
    "A model may have Linear, ReLU, LeakyReLU, BatchNorm and Dropout layers, skip connections, and "
    "a final monotone activation such as Sigmoid."
)


def read(model: nn.Module, inputs: int) -> Network:
    """What the model now computes from a row of `inputs` features."""
    for name, layer in model.named_modules():
        if isinstance(layer, torch.jit.ScriptModule):
            raise UnsupportedError(f"{_title(name, layer)} is TorchScript. Use the plain module.")
        if layer.training and isinstance(layer, _BatchNorm | _DropoutNd) and getattr(layer, "p", 1):
            raise UnsupportedError(
                f"{_title(name, layer)} is in training mode, where the output is no function of "
                "one row. Call model.eval() first."
            )
    tensors = itertools.chain(model.parameters(), model.buffers(), [torch.empty(0)])
    like = next(tensor for tensor in tensors if tensor.is_floating_point())
    tape = Tape(like.dtype, like.device)
    try:
        return _assemble(tape, model(stand_in(tape, inputs)), inputs)
    except Refusal as refusal:
        raise UnsupportedError(f"{_culprit(model, refusal)} {refusal}. {_SUPPORTED}") from None
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        if isinstance(error, TypeError) or StandIn.__name__ in str(error):
            raise UnsupportedError(
                f"{_culprit(model, error)} cannot be followed: {error}. It must take one tensor, "
                f"and use it as it comes, without torch.as_tensor or the like. {_SUPPORTED}"
            ) from error
        raise ValueError(
            f"{_culprit(model, error)} fails on rows of {inputs} features: {error}. Bounds need "
            "one entry for each input of the model, monotone or not."
        ) from error


@torch.no_grad()
def check_reading(model: nn.Module, x: Tensor) -> None:
    """Run the model itself on some rows, so that misreading it is an error and not an answer."""
    with evaluating(model):
        network = read(model, x.shape[1])
        x = x.to(network.dtype)
        with torch.autocast(network.device.type, enabled=False):
            own = model(x.to(network.device, copy=True)).to("cpu", torch.float64).reshape(-1)
    sums = network.sums(x.double())
    sizes = [x.double().square()]  # squared, as rounding errors add
    for (weights, bias, leak), z in zip(network.layers, sums, strict=True):
        size = sum((sizes[i] @ weight**2 for i, weight in weights.items()), bias**2 + z**2)
        sizes.append(size * leak.square().clamp(min=1))
    tolerance = max(3e-3, 30 * torch.finfo(network.dtype).eps)
    score, error = sums[-1][:, 0], tolerance * sizes[-1].max().sqrt()
    ends = torch.stack([network.finish(score - error), network.finish(score + error)])
    margin = tolerance * (1 + ends.abs().amax(0))
    if (own.isfinite() & ((own < ends.amin(0) - margin) | (own > ends.amax(0) + margin))).any():
        raise UnsupportedError(
            "The model's outputs are not those of the layers that it was seen to apply. It must "
            "do the same at every call, whatever the size of the batch or the class of its input."
        )


def count_inputs(model: nn.Module) -> int | None:
    """The width of the model's first linear layer, if that settles the width of its input."""
    width = next((m.in_features for m in model.modules() if isinstance(m, nn.Linear)), 0)
    with evaluating(model):
        return width if width and _fits(model, width) and not _fits(model, width + 1) else None


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode for a while, after which each layer has its own mode back."""
    modes = [(layer, layer.training) for layer in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training


def _fits(model: nn.Module, inputs: int) -> bool:
    try:
        read(model, inputs)
    except ValueError:
        return False
    return True


def _assemble(tape: Tape, output: Any, inputs: int) -> Network:
    if not isinstance(output, StandIn):
        raise Refusal(f"returns a {type(output).__name__}, not a tensor computed from its input")
    value, curves = output.value, []
    if value.width != 1:
        raise UnsupportedError(
            f"The model has {value.width} outputs for a row, and must have one. Wrap it in a "
            "module that returns one of them, or the difference of two logits."
        )
    while (step := max(value.terms) - len(tape.layers)) > 0:
        argument, function, name = tape.curves[step - 1]
        if len(value.terms) > 1:
            raise Refusal(f"adds the result of {name} to another value that depends on the input")
        (scale,) = value.terms.values()
        if scale.numel() > 1:
            raise Refusal(f"has further layers after {name}")
        curves.append(Curve(function, name, scale.reshape(1), value.bias))
        value = argument
    layers = [*tape.layers, Layer(value.matrices(), value.bias, ONE)]
    return Network(inputs, layers, curves[::-1], output.event, tape.dtype, tape.device)


def _culprit(model: nn.Module, error: BaseException) -> str:
    """The innermost layer that was running."""
    names = {id(layer): name for name, layer in model.named_modules()}
    owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    layer = next((owner for owner in owners[::-1] if id(owner) in names), model)
    return _title(names[id(layer)], layer)


def _title(name: str, layer: Any) -> str:
    return f"Layer {name!r} ({type(layer).__name__})" if name else "The model"
