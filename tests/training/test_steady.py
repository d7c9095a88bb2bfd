import numpy as np
import pytest
from support import files_of, read_log, spec_of

import steadygrad as sg
from steadygrad.policies.observations import Inputs

SMALL = "steady:hidden=32x32,psi_hidden=32x32"


@pytest.mark.slow
def test_it_solves_pendulum_from_steps_that_are_too_few_for_ppo():
    steady, ppo = (sg.train("Pendulum-v1", name, steps=20_000) for name in ("steady", "ppo"))
    assert sg.eval(steady, episodes=32).mean > -250 > sg.eval(ppo, episodes=32).mean

    metrics = read_log(steady.runs[0], "metrics")
    std = np.exp(metrics["entropy"]) / np.sqrt(2 * np.pi * np.e)
    assert std == pytest.approx(np.linspace(0.4, 0.05, len(std)), abs=0.01)
    waiting = metrics["gradient_steps"] == 0
    assert waiting[0] and metrics["step"][waiting].max() < 2000


def test_a_stopped_run_goes_on_with_its_replay_buffer():
    options = {"env": "Pendulum-v1", "recipe": f"{SMALL},psi_minibatches=2,minibatches=2"}
    unbroken = sg.train(**options, steps=40_000)
    stopped = sg.train(**options, steps=40_000, out="out", callback=lambda _: sg.STOP)
    assert stopped.runs[0].status == "unfinished"
    assert files_of(sg.train(**options, steps=40_000, out="out")) == files_of(unbroken)


def test_an_action_beyond_its_bound_is_only_ever_led_back():
    spec = spec_of("Pendulum-v1", SMALL)
    estimator = spec.algorithm.estimator
    critics = spec.fresh_state(0).estimator
    states = Inputs(np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32), ())
    at_bound, beyond = (
        np.asarray(estimator.action_gradient(critics, states, np.full((64, 1), action, np.float32)))
        for action in (1, 3)
    )
    assert at_bound.min() < 0 < at_bound.max()
    np.testing.assert_array_equal(beyond, np.minimum(at_bound, 0))


@pytest.mark.slow
def test_the_gradient_is_near_the_exact_one_only_once_q_has_learned():
    def share_of_bias(fit_steps):
        options = {"fit_steps": fit_steps, "batches": 64, "split": 0, "batch_episodes": 64}
        reading = sg.variance("steadygrad/GaussianBandit-v0", SMALL, **options)
        return reading.rows[0]["bias2"] ** 0.5 / reading.target_size.value

    assert share_of_bias(8000) < 0.1 and share_of_bias(0) > 0.9
