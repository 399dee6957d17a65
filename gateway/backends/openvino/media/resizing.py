"""The size at which a model sees an image or a frame, and what that costs in tokens."""

import math
from collections.abc import Callable
from typing import NamedTuple

from gateway.backends.openvino.messages import PixelBudget
from gateway.config.openvino import MediaLimits

_ENCLOSING_TOKENS = 2  # One token marks where an image starts, and one where it ends.


class FrameSize(NamedTuple):
    width: int
    height: int


def fit(width: int, height: int, frames: int, limits: MediaLimits, budget: PixelBudget | None) -> FrameSize:
    """The size nearest to the original that keeps to the budget, by the rule of Qwen's processors."""
    if budget is None:
        budget = PixelBudget(step=1, min_pixels=1, max_pixels=limits.resize_pixels * frames)
    step = budget.step

    def scaled(scale: float, to_whole: Callable[[float], int]) -> FrameSize:
        columns = max(1, to_whole(width * scale / step))
        rows = max(1, to_whole(height * scale / step))
        return FrameSize(columns * step, rows * step)

    max_frame_pixels = min(budget.max_pixels // frames, limits.resize_pixels)
    rounded_pixels = round(width / step) * round(height / step) * step**2
    if rounded_pixels > max_frame_pixels:
        return scaled(math.sqrt(max_frame_pixels / (width * height)), math.floor)
    if rounded_pixels * frames < budget.min_pixels:
        return scaled(math.sqrt(budget.min_pixels / (frames * width * height)), math.ceil)
    return scaled(1, round)


def min_tokens(size: FrameSize, budget: PixelBudget | None) -> int:
    """The cost of an image, or of a pair of frames. It is not known for a model that states no budget."""
    if budget is None:
        return 0
    return size.width * size.height // budget.step**2 + _ENCLOSING_TOKENS
