"""Gathering a model's weights along its training."""

from collections import deque
from collections.abc import Mapping
from typing import Any, SupportsIndex

import torch
from torch import Tensor, nn

State = dict[str, Tensor]
_VERSION = 1


class Snapshots:
    """The last few states of a model, and how far its linear layers have moved.

    Memory is at most `keep + 2` copies of the model, on the CPU. Buffers are copied with the
    weights, so each snapshot has the BatchNorm statistics that it was trained with.

    Args:
        model: The module that is being trained. It is read and never changed.
        keep: How many snapshots to hold. The oldest makes way for the newest.
        fade: How fast a weight's range forgets the snapshots that are no longer held. After n
            collections, number t counts for about (t / n)^fade. Infinity forgets them at once.

    Example:
        >>> snapshots = Snapshots(nn.Linear(3, 2), keep=5)
        >>> for epoch in range(8):
        ...     snapshots.collect()
        >>> snapshots
        Snapshots(5 kept of 8 collected)
    """

    def __init__(self, model: nn.Module, keep: int = 20, fade: float = 2.0) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"Pass the nn.Module being trained, not a {type(model).__name__}.")
        if not isinstance(keep, SupportsIndex) or keep < 2:
            raise ValueError(f"keep must be a whole number of at least 2. Got {keep!r}.")
        if not fade >= 0:
            raise ValueError(f"fade must be zero or more. Got {fade!r}.")
        self.model = model
        self.keep = int(keep)
        self.fade = fade
        self.collected = 0
        self._states: deque[State] = deque(maxlen=self.keep)
        self._low: State = {}
        self._high: State = {}

    def __len__(self) -> int:
        return len(self._states)

    def __getitem__(self, index: int) -> State:
        """A snapshot's tensors, as `model.load_state_dict` takes them. The oldest is first."""
        return self._states[index]

    def __repr__(self) -> str:
        return f"Snapshots({len(self)} kept of {self.collected} collected)"

    def collect(self) -> None:
        """Take a snapshot. Once an epoch is usual."""
        tensors, state = self.tensors(), {}
        for name, tensor in tensors.items():
            state[name] = tensor.detach().to("cpu", copy=True)
            if isinstance(tensor, nn.Parameter) and not state[name].isfinite().all():
                raise ValueError(
                    f"{name} is not finite, so training has diverged. Lower the learning rate or "
                    "clip the gradients. The earlier snapshots are still here."
                )
        self._states.append(state)
        self.collected += 1
        pull = min(self.fade / self.collected, 1)
        for name in self._linear_names() & state.keys():
            value = at_least_float32(state[name])
            low, high = (
                side.get(name, value).to(value).lerp(value, pull)
                for side in (self._low, self._high)
            )
            self._low[name], self._high[name] = low.minimum(value), high.maximum(value)

    def tensors(self) -> State:
        """The model's own parameters and buffers, which must still fit the snapshots."""
        entries = self.model.state_dict(keep_vars=True).items()
        tensors = {name: value for name, value in entries if isinstance(value, Tensor)}
        if self._states and (change := _difference(self._states[-1], tensors)):
            raise ValueError(
                f"The model's shape has changed since the last snapshot: {change}. Start a new "
                "Snapshots(model) after changing a model."
            )
        return tensors

    def box(self, name: str) -> tuple[Tensor, Tensor]:
        """For a linear layer's weight or bias, its midpoint over the snapshots, and its range."""
        low, high = at_least_float32(torch.stack([s[name] for s in self._states])).aminmax(dim=0)
        return (low + high) / 2, high.maximum(self._high[name]) - low.minimum(self._low[name])

    def state_dict(self) -> dict[str, Any]:
        """Everything collected, as tensors and numbers that `torch.load` reads by default."""
        return {
            "version": _VERSION,
            "collected": self.collected,
            "snapshots": [dict(state) for state in self._states],
            "low": dict(self._low),
            "high": dict(self._high),
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Replace what has been collected, to predict from it or to go on collecting."""
        if saved.get("version") != _VERSION or not saved.keys() >= self.state_dict().keys():
            raise ValueError(
                f"Expected the result of Snapshots.state_dict(), in version {_VERSION}. Pass that, "
                "not the model's, or upgrade suchthat if a later release saved it."
            )
        states, tensors = saved["snapshots"], Snapshots(self.model).tensors()
        if len(states) > self.keep:
            raise ValueError(
                f"{len(states)} snapshots were saved, and these keep {self.keep}. Load them into "
                f"Snapshots(model, keep={len(states)})."
            )
        for state in states:
            if change := _difference(state, tensors):
                raise ValueError(
                    f"The model's shape has changed since these snapshots were saved: {change}. "
                    "Build the model as it was then."
                )
        self._low, self._high, *states = (
            {name: tensor.cpu() for name, tensor in state.items()}
            for state in (saved["low"], saved["high"], *states)
        )
        self._states, self.collected = deque(states, self.keep), saved["collected"]

    def _linear_names(self) -> set[str]:
        layers = linear_layers(self.model)
        return {full_name(layer, part) for layer in layers for part in ("weight", "bias")}


def linear_layers(model: nn.Module) -> dict[str, nn.Linear]:
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.Linear)}


def full_name(layer: str, part: str) -> str:
    return f"{layer}.{part}" if layer else part


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.itemsize < 4 else tensor


def _difference(before: State, now: State) -> str:
    for name in {**before, **now}:
        old, new = (list(s[name].shape) if name in s else "absent" for s in (before, now))
        if old != new:
            return f"{name} was {old} and is {new}"
    return ""
