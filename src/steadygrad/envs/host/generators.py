"""Giving each environment its own NumPy and Python global random generators."""

# NumPy's stubs leave out get_bit_generator and set_bit_generator.
# mypy: disable-error-code="attr-defined"

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np


class OwnGenerators(gym.Wrapper):
    """Swaps in its own generators for each call, and seeds them at `reset`.

    So an environment that draws from `np.random` or `random` repeats itself, whatever else shares
    its process. Until the first reset they are seeded with the environment's `index`.
    """

    def __init__(self, make: Callable[[], gym.Env], index: int) -> None:
        self._seed_generators(index)
        super().__init__(self._swapped(make))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._seed_generators(seed)
        # The simulators pass no options, and a user's `reset` may not take them.
        return self._swapped(partial(self.env.reset, seed=seed))

    def step(self, action: Any) -> Any:
        return self._swapped(partial(self.env.step, action))

    def _seed_generators(self, seed: int) -> None:
        self._numpy, self._python = np.random.MT19937(seed), random.Random(seed).getstate()

    def _swapped(self, function: Callable[[], Any]) -> Any:
        usual_numpy, usual_python = np.random.get_bit_generator(), random.getstate()
        np.random.set_bit_generator(self._numpy)
        random.setstate(self._python)
        try:
            return function()
        finally:
            self._python = random.getstate()
            np.random.set_bit_generator(usual_numpy)
            random.setstate(usual_python)
