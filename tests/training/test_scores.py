"""A run's score is what its final policy earns, and its episodes' ends are spread and seen."""

import json
from functools import partial

import gymnasium as gym
import jax.numpy as jnp
import learning_envs as envs
import numpy as np
import pytest
from support import QUICK, files_of, first_rollout, read_log, spec_of
from toy_envs import Counter

import steadygrad as sg
from steadygrad.training.evaluation import EvaluationPlan


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
@pytest.mark.slow_except("gymnasium")
def test_the_score_is_what_eval_gives_and_changes_no_weight(backend):
    options = {"recipe": "ppo:hidden=8,lr=0.01", "steps": 4000, "backend": backend}
    run = sg.train("CartPole-v1", eval_episodes=200, **options)
    played, untrained = sg.eval(run, episodes=200), run.runs[0].history.returns[:10].mean()
    assert abs(run.score - played.mean) < 3.5 * played.sd * np.sqrt(2 / 200) < run.score - untrained
    unscored = sg.train("CartPole-v1", eval_episodes=0, **options)
    assert unscored.score is None and files_of(unscored) == files_of(run)
    scored_later = sg.train("CartPole-v1", eval_episodes=200, out=unscored.out, **options)
    assert scored_later.score == run.score and "not trained again" in str(scored_later)


def test_short_episodes_are_not_favoured():
    run = sg.train(envs.ShortOrLong, QUICK, steps=32, eval_episodes=400, workers=0)
    assert abs(run.score - 50.5) < 3 * 49.5 / np.sqrt(400)


@pytest.mark.parametrize(
    ("steps", "lengths", "limit", "expected"),
    [
        (10**6, [1000] * 50, 1000, (50, 1000)),
        (10**6, [10] * 50 + [5] * 50, 1000, (100, 1000)),
        (2000, [], 1000, (1, 1000)),
        (10**6, [], None, (5, 10_000)),
        (10**6, [20_000], None, (2, 100_000)),
    ],
)
def test_the_default_costs_a_twentieth_of_the_steps(steps, lengths, limit, expected):
    assert EvaluationPlan().scoring(steps, np.array(lengths, int), 0, limit) == expected


def test_a_task_that_never_ends_is_scored_over_a_stated_number_of_steps():
    run = sg.train(envs.Steps(length=np.inf, reward=0.1), QUICK, steps=64)
    assert run.score == pytest.approx(1000) and "over 10,000 steps" in str(run)


def vector(mode):
    return gym.vector.SyncVectorEnv([partial(Counter, 40)] * 4, autoreset_mode=mode)


FORTY_STEPS = {
    "compiled, by a limit": (partial(envs.Steps, length=99, limit=40), {}),
    "compiled, by itself": (partial(envs.Steps, length=40), {}),
    "in process": (partial(Counter, 40), {"workers": 0}),
    "workers": (partial(Counter, 40, truncate=True), {"workers": 2}),
    **{mode.name: (partial(vector, mode), {}) for mode in gym.vector.AutoresetMode},
}


@pytest.mark.parametrize("kind", FORTY_STEPS)
@pytest.mark.slow_except("in process")
def test_ends_are_spread_and_only_whole_episodes_are_logged(kind):
    env, options = FORTY_STEPS[kind]
    log = read_log(sg.train(env, QUICK, steps=800, **options), "episodes")
    assert set(log["length"]) == {40} and len(set(log["return"])) == 1
    assert len(log["step"]) >= 16 and np.diff(log["step"]) == pytest.approx(40, abs=4)
    together = sg.train(env, f"{QUICK},stagger=none", steps=800, **options)
    assert np.median(np.diff(read_log(together, "episodes")["step"])) == 1


@pytest.mark.slow
def test_ends_are_spread_on_envpool():
    pytest.importorskip("envpool")
    log = read_log(sg.train("Swimmer-v5", QUICK, steps=8000, backend="envpool"), "episodes")
    assert set(log["length"]) == {1000} and np.diff(log["step"]) == pytest.approx(1000, abs=4)


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
def test_an_episode_that_is_cut_short_bootstraps_from_its_real_next_observation(backend):
    rollout = first_rollout(partial(envs.Steps, length=99), f"{QUICK},stagger=8", backend)
    assert np.argwhere(rollout.truncated).tolist() == [[1, 1], [3, 2], [5, 3]]
    following = rollout.following(
        jnp.asarray(rollout.observation[0][..., 0]), rollout.last_observation[0][:, 0]
    )
    assert (following == rollout.age + 1).all() and not rollout.completed.any()


def test_the_mean_reward_of_each_batch_is_logged():
    metrics = read_log(sg.train(partial(Counter, 999), QUICK, steps=64, workers=0), "metrics")
    assert metrics["reward"].tolist() == [4.5, 12.5]


@pytest.mark.slow
def test_long_episodes_are_seen_to_their_end():
    run = sg.train(envs.Steps(length=20_000, reward=1.0), "ppo:hidden=8,epochs=1", steps=200_000)
    recipe = json.loads((run.dir / "settings.json").read_text())["recipe"]
    assert (recipe["envs"], recipe["horizon"]) == (2, 512) and run.episodes >= 8
    assert run.score == 20_000 == sg.eval(run, env=envs.Steps(20_000, reward=1.0), episodes=1).mean
    assert spec_of(envs.Steps(length=20_000), "reinforce").recipe.episode_cap == 40_000
    assert spec_of(envs.Steps(length=20), "ppo").recipe.envs == 16
