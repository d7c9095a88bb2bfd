import numpy as np
import pytest

from steadygrad.runs.history import Budget, History


@pytest.fixture(scope="session")
def history():
    """Makes one seed of ten-step episodes, from its returns or from one constant return."""

    def make(label, seed, returns, budget=100, unit="episodes", **fields):
        returns = np.full(budget, returns) if np.isscalar(returns) else np.array(returns)
        episodes = np.arange(1, len(returns) + 1)
        return History(
            label,
            seed,
            returns.astype(float),
            10 * episodes,
            episodes,
            Budget(budget, unit),
            steps_used=10 * len(returns),
            **fields,
        )

    return make


@pytest.fixture(scope="session")
def recipe(history):
    """Makes a seed for each of the given returns."""
    return lambda label, levels, **fields: [
        history(label, seed, level, **fields) for seed, level in enumerate(levels)
    ]


@pytest.fixture(scope="session")
def scored(history):
    """Makes a seed for each score, which is also its return in training if it learns."""

    def make(label, scores, learns=True, **fields):
        return [
            history(label, seed, score if learns else [], score=score, learns=learns, **fields)
            for seed, score in enumerate(map(float, scores))
        ]

    return make
