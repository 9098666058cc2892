"""A picture of some pixels of an image."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ..common.extras import require
from ..plan import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw(
    image: Array, pixels: list[int], title: str, shape: tuple[int, int] | None, ax: "Axes | None"
) -> "Axes":
    """The image in grey, with the pixels in red where they are ink and in blue where blank."""
    shape = shape or (math.isqrt(len(image)), math.isqrt(len(image)))
    if len(shape) != 2 or math.prod(shape) != len(image):
        raise ValueError(f"Give shape=(height, width) with {len(image)} pixels, not {shape}.")
    if ax is None:
        ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    shade = (image - image.min()) / (np.ptp(image) or 1)
    colours = np.repeat(1 - 0.45 * shade[:, None], 3, 1)
    colours[pixels] = np.where(shade[pixels, None] > 0.5, (0.84, 0.15, 0.16), (0.12, 0.47, 0.71))
    ax.imshow(colours.reshape(*shape, 3), interpolation="nearest")
    ax.set(title=title, xticks=[], yticks=[])
    return ax
