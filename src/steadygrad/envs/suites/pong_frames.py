"""Pong's screens, reduced to what moves. Both forms use pixels alone, and suit no other game."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box
from jaxtyping import Bool, Float, Shaped, UInt8

SIDE, CELLS = 80, 20

Screens = UInt8[np.ndarray, "envs 210 160"]


def lit(screens: Screens) -> Bool[np.ndarray, "envs 80 80"]:
    """Return which pixels are not background, in every second row (35 to 194) and column."""
    background = screens[:, 10:11, :1]  # beside the score; its colour differs on the first screen
    return screens[:, 35:195:2, ::2] != background


def _tent_filter() -> Float[np.ndarray, "cells side"]:
    """Return weights that split a pixel between its two nearest cells, keeping its position."""
    place = np.linspace(0, CELLS - 1, SIDE)
    return np.maximum(0, 1 - np.abs(np.arange(CELLS)[:, None] - place)).astype(np.float32)


_TENT = _tent_filter()


def _coarse(screens: Screens) -> Float[np.ndarray, "envs cells cells"]:
    pixels = lit(screens).astype(np.float32)
    # Every lit column counts the same. By area, the paddles would drown out the ball.
    pixels *= 2 / np.maximum(pixels.sum(1, keepdims=True), 1)
    return _TENT @ pixels @ _TENT.T


def _with_changes(history: Float[np.ndarray, "envs 3 cells cells"]) -> np.ndarray:
    return np.concatenate([history[:, -1:], np.diff(history, axis=1)], axis=1)


def _difference(history: Bool[np.ndarray, "envs 2 80 80"]) -> UInt8[np.ndarray, "envs 80 80"]:
    """Return the change in each pixel, with -1, 0 and 1 as the bytes 0, 127 and 254."""
    return np.uint8(127) * (np.uint8(1) + history[:, 1] - history[:, 0])


class Reduction(NamedTuple):
    """How a screen is reduced, and how the latest few become an observation."""

    space: Box
    depth: int
    from_screen: Callable[[Screens], Shaped[np.ndarray, "envs ..."]]
    from_history: Callable[[Shaped[np.ndarray, "envs depth ..."]], np.ndarray]


REDUCTIONS = {
    "difference": Reduction(Box(0, 255, (SIDE, SIDE), np.uint8), 2, lit, _difference),
    "coarse": Reduction(Box(-np.inf, np.inf, (3, CELLS, CELLS)), 3, _coarse, _with_changes),
}
