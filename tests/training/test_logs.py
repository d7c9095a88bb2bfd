import jax
import learning_envs as envs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import QUICK, files_of, read_log

import steadygrad as sg
from steadygrad.commands.recipes.result import TYPICAL_TASKS
from steadygrad.training.episode_tracker import EpisodeTracker
from steadygrad.training.health import collapse_notes
from steadygrad.training.update_log import Event, UpdateLog


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
def test_episodes_are_logged_raw_and_whole(backend):
    """They are longer than a rollout, all four end at once, and rewards are being scaled."""
    run = sg.train(envs.Steps(), "a2c:envs=4,horizon=2,hidden=8", steps=24, backend=backend)
    log = read_log(run, "episodes")
    assert list(log) == ["step", "episode", "return", "length"]
    assert log["step"].tolist() == [9, 10, 11, 12, 21, 22, 23, 24]
    assert (log["return"].tolist(), log["length"].tolist()) == ([30] * 8, [3] * 8)
    assert (run.steps, run.episodes, run.final_return) == (24, 8, 30)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 5))
def test_the_tracker_agrees_with_a_plain_loop_however_the_chunks_fall(seed, cut):
    rng = np.random.default_rng(seed)
    reward, ended = rng.normal(size=(6, 4, 3)), rng.random((6, 4, 3)) < 0.2
    expected, so_far = [], np.zeros(3)
    for step, (update, t, env_index) in enumerate(np.ndindex(6, 4, 3), 1):
        so_far[env_index] += reward[update, t, env_index]
        if ended[update, t, env_index]:
            expected.append((step, so_far[env_index]))
            so_far[env_index] = 0

    tracker, rows = EpisodeTracker.empty(3), []
    for part in (slice(cut), slice(cut, 6)):
        events = int(Event.VALID) + int(Event.ENDED) * ended[part]
        tracker, episodes, _ = tracker.enter(
            UpdateLog(reward[part], events, ()), whole_episodes=False
        )
        rows += zip(episodes["step"], episodes["return"], strict=True)
    assert rows == expected


def test_a_budget_in_episodes_and_a_schedule_over_it():
    recipe = "reinforce:batch_episodes=4,hidden=8,lr=0.01..0"
    run = sg.train("CartPole-v1", recipe, episodes=16)
    episodes, metrics = read_log(run, "episodes"), read_log(run, "metrics")
    assert run.episodes == 16 and run.steps == episodes["length"].sum()
    assert_array_equal(episodes["step"], episodes["length"].cumsum())
    assert_allclose(metrics["lr"], [0.01, 0.0075, 0.005, 0.0025], rtol=1e-5)
    assert run.final_return == episodes["return"][-2:].mean()


def test_the_real_count_and_the_metrics_of_a_collapse_are_reported():
    run = sg.train("CartPole-v1", QUICK, steps=1000)
    metrics = read_log(run, "metrics")
    assert run.steps == metrics["step"][-1] == 1024
    assert {"entropy", "kl", "clip_fraction", "explained_variance", "snr"} <= metrics.keys()
    assert metrics["entropy"][0] == pytest.approx(np.log(2), abs=1e-3)


def test_the_signal_to_noise_ratio_on_a_bandit():
    """The gradient is 0.25 and a sample's variance 0.0625, so each sample adds 1 to the ratio."""
    recipe = "reinforce:batch_episodes=32,lr=0,hidden=none"
    ratios = [
        read_log(run, "metrics")["snr"][-1]
        for run in sg.train("steadygrad/Bandit-v0", recipe, episodes=32_000, seeds=12).runs
    ]
    # Its inverse is close to an average of unbiased estimates.
    noise = 1 / np.array(ratios)
    error = 3 * noise.std(ddof=1) / np.sqrt(len(noise))
    assert abs(noise.mean() - 1 / 32) < error < abs(noise.mean() - 1 / 8)


def test_logging_and_saving_do_not_change_the_result():
    plain = sg.train("CartPole-v1", QUICK, steps=50_000)
    busy = sg.train(
        "CartPole-v1", QUICK, steps=50_000, log_every=7, checkpoint_every=0, callback=id
    )
    names = "episodes.csv", "policy.safetensors"
    assert files_of(plain, names) == files_of(busy, names)
    assert_array_equal(read_log(busy, "metrics")["kl"], read_log(plain, "metrics")["kl"][6::7])


def test_a_seed_is_the_same_alone_or_among_others():
    alone = sg.train("CartPole-v1", QUICK, steps=2000, seed=3)
    among = sg.train("CartPole-v1", QUICK, steps=2000, seeds=5).runs
    same, other = (
        np.array_equal(alone.runs[0].history.returns, among[s].history.returns) for s in (3, 4)
    )
    assert same and not other


def test_new_numbers_compile_nothing(caplog):
    sg.train("CartPole-v1", QUICK, steps=100)
    with jax.log_compiles():
        sg.train("CartPole-v1", f"{QUICK},lr=0.1..0.2,gamma=0.5,entropy=1", steps=200, seed=9)
    assert "Compiling" not in caplog.text


def test_a_collapse_is_said():
    run = sg.train("CartPole-v1", f"{QUICK},lr=1", steps=10_000)
    assert "collapsed" in str(run)


@pytest.mark.parametrize(
    ("levels", "entropy", "word"),
    [
        ([20, 500, 500], 0.001, None),
        ([20, 20, 20], 0.6, None),
        ([20, 500, 60], 0.5, "fell"),
        ([20, 20, 20], 0.001, "no longer explores"),
    ],
)
def test_what_counts_as_a_collapse(levels, entropy, word):
    returns = np.repeat(levels, 200) + np.random.default_rng(0).normal(0, 10, 600)
    for fresh in (None, returns[-20:]):
        notes = collapse_notes(returns, fresh, entropy, TYPICAL_TASKS["discrete"])
        assert word in notes[0] if word else not notes


@pytest.mark.parametrize(("late", "fresh", "collapsed"), [(60, 500, False), (500, 60, True)])
def test_a_collapse_is_judged_by_the_score(late, fresh, collapsed):
    returns = np.repeat([20, 500, late], 200) + np.random.default_rng(0).normal(0, 10, 600)
    notes = collapse_notes(returns, np.full(3, fresh), 0.5, TYPICAL_TASKS["discrete"])
    assert bool(notes) == collapsed


def test_tensorboard_gets_the_same_metrics():
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    run = sg.train("CartPole-v1", QUICK, steps=100, tensorboard=True)
    data, entropies = next((run.dir / "tensorboard").iterdir()).read_bytes(), []
    while data:  # each record is a length, a checksum, the event and a checksum
        size = int.from_bytes(data[:8], "little")
        values = events.Event.FromString(data[12 : 12 + size]).summary.value
        entropies += [value.simple_value for value in values if value.tag == "entropy"]
        data = data[16 + size :]
    assert_allclose(entropies, read_log(run, "metrics")["entropy"], rtol=1e-5)
