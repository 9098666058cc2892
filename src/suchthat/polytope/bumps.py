"""From a network's outputs to a spline's knots: free values and slopes, under a bump that moves.

Left to itself, a network makes a peak by holding every other knot near zero, which it learns
slowly and for each place anew. The bump is (1 + z²)⁻⁴ / √w, with z the distance from its centre
in widths w. Its tails leave no point without density.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..native.lanes import fill, load, load_column, store_column
from ..native.routines import allocate, kernel
from ..native.threads import share
from ..plan import Array
from ..transforms import eager_with
from .fused import Pull, fuse

EXTRA = 2  # outputs for each coordinate after its values and slopes: the centre and the width
_FREEDOM = 0.05  # of a value, for each unit of output
_SLOPE_FREEDOM = 0.1 * _FREEDOM
_NARROWEST = 1.6  # in cells, at which the cubics still follow the bump


@eager_with(lambda call: replace(call, batch=call.args[0].shape[:-1]).lift())
def knots_of(outputs: Tensor) -> Tensor:
    """Values and then slopes, `[..., 2 * knots]`, from `[..., 2 * knots + EXTRA]`."""

    def fast(given: Array) -> tuple[Array, Pull]:
        rows, size = given.reshape(-1, given.shape[-1]), given.shape[-1] - EXTRA

        def pull(upstream: Array) -> Array:
            slopes = np.empty_like(rows)
            share(_knots, (), (rows, upstream.reshape(len(rows), size), slopes), (), size)
            return slopes.reshape(given.shape)

        knots = np.empty((len(rows), size), rows.dtype)
        share(_knots, (), (rows, knots, rows[:0]), (), size)
        return knots.reshape(*given.shape[:-1], size), pull

    return fuse(outputs, fast, _plain).to(outputs.dtype)


def _plain(outputs: Tensor) -> Tensor:
    count = (outputs.shape[-1] - EXTRA) // 2
    own = outputs if outputs.dtype is torch.float64 else outputs.float()
    values, slopes, centre, spread = own.split([count, count, 1, 1], -1)
    width = (count - 1) * torch.nn.functional.softplus(spread) + _NARROWEST
    z = (torch.arange(count, device=own.device) - (count - 1) * (centre + 2) / 4) / width
    bump, values = (1 + z * z) ** -4 * width.rsqrt(), 1 + _FREEDOM * values
    slopes = _SLOPE_FREEDOM * slopes - values * 8 * z / ((1 + z * z) * width)
    return torch.cat([bump * values, bump * slopes], -1)


@kernel
def _knots(outputs: Array, knots: Array, pulls: Array) -> None:
    """Fill `knots`. Or, unless `pulls` is empty, take `knots` for their gradient and fill that."""
    count, own = knots.shape[1] // 2, allocate(3, outputs)
    own[:], width = 0.0, own.shape[1]
    for first in range(0, len(outputs), width):
        given, made, out = (
            outputs[first : first + width],
            knots[first : first + width],
            pulls[first : first + width],
        )
        for lane in range(len(given)):
            spread = given[lane, -1]
            soft = max(spread, 0.0) + math.log(1 + math.exp(-abs(spread)))
            own[0, lane] = 1 / ((count - 1) * soft + _NARROWEST)
            own[1, lane], own[2, lane] = math.sqrt(own[0, lane]), math.exp(spread - soft)
        inverse, centre = load(own, 0), (count - 1) * (load_column(given, 2 * count) + 2) / 4
        by_centre = by_width = fill(own, 0.0)
        for k in range(count):
            z = (k - centre) * inverse
            r = 1 / (1 + z * z)
            bump, fall = (r * r) * (r * r) * load(own, 1), 8 * z * r * inverse
            value = bump * (1 + _FREEDOM * load_column(given, k))
            slope = bump * _SLOPE_FREEDOM * load_column(given, count + k) - value * fall
            if not len(pulls):
                store_column(made, k, value)
                store_column(made, count + k, slope)
                continue
            on_value, on_slope = load_column(made, k), load_column(made, count + k)
            store_column(out, k, _FREEDOM * bump * (on_value - on_slope * fall))
            store_column(out, count + k, _SLOPE_FREEDOM * bump * on_slope)
            on_log, on_rise = on_value * value + on_slope * slope, on_slope * value
            on_z = 8 * r * (on_rise * (1 - 2 * r) * inverse - z * on_log)
            by_centre -= on_z
            by_width -= on_log / 2 - on_rise * fall + on_z * z
        if len(pulls):
            store_column(out, 2 * count, by_centre * inverse * (count - 1) / 4)
            store_column(out, 2 * count + 1, by_width * inverse * (count - 1) * load(own, 2))
