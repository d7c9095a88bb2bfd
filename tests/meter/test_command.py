import json
import runpy
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from gymnasium.spaces import Discrete
from support import QUICK, command_json

import steadygrad as sg
from steadygrad.envs.environment import Environment
from steadygrad.meter.setup import MeterSetup

EXAMPLE = Path(__file__).parents[2] / "examples" / "time_baseline.py"
BANDIT, CHAIN = "steadygrad/Bandit-v0", "steadygrad/Chain-v0"


def close(estimate, known):
    """Within about four standard errors."""
    return abs(estimate.value - known) <= max(estimate.high - estimate.low, 1e-6)


def test_the_command_line_gives_strict_json_and_a_plot():
    recipes = "reinforce:hidden=none", "ppo:hidden=none,horizon=8,fit_first=true,critic_lr=1e-9"
    options = "--batches", "64", "--fit-steps", "0", "--split", "0", "--out", "here"
    printed = command_json("variance", BANDIT, *recipes, *options)
    assert printed == json.loads(Path("here/variance.json").read_text(), parse_constant=pytest.fail)
    assert Path(printed["plot"]).read_bytes().startswith(b"\x89PNG")
    plain, fit_first = printed["rows"]
    assert (plain["name"], fit_first["name"]) == recipes
    assert plain["mse"] == pytest.approx(plain["variance"] + plain["bias2"])
    assert not plain["biased"]
    assert fit_first["biased"] and fit_first["p_value"] > 0.01  # labelled, though not detected


def test_fit_first_is_measured_as_it_is_used():
    """A critic that learns a batch by heart is the batch's own mean."""
    fitted = "reinforce:baseline=value,hidden=none,fit_first=true,critic_epochs=100"
    options = {"batch_episodes": 3, "batches": 256, "fit_steps": 600, "split": 0}
    assert sg.variance(BANDIT, fitted, **options).rows[0]["p_value"] <= 0.01


class Lottery(sg.CompiledEnv):
    """Two steps. Arm 0 pays ±4 as a hidden draw at the start says, and either arm ±1 by luck."""

    observation_space, action_space, max_episode_steps = Discrete(1), Discrete(2), 2

    def reset(self, key):
        return 4.0 * jax.random.rademacher(key, ()), jnp.int32(0)

    def step(self, state, action, key):
        prize, time = state
        reward = prize * (action == 0) + jax.random.rademacher(key, ())
        return (prize, time + 1), reward, time == 1

    def observe(self, state):
        return jnp.int32(0)


def test_the_split_finds_known_parts():
    """At γ = 0 each of the four weights has g = ±r/2, whose three parts are 1, 1 and 1/4."""
    recipe = "reinforce:hidden=none,gamma=0"
    reading = sg.variance(Lottery, recipe, batches=16, batch_episodes=200, fit_steps=0, split=8000)
    assert all(map(close, reading.splits[0], (4, 4, 1), strict=True))
    assert all(part.low > 0.9 * part.value for part in reading.splits[0])
    assert "trajectory" in str(reading)


@pytest.mark.slow
def test_a_host_environment_is_measured_against_the_reference():
    recipes = "reinforce:hidden=none,baseline=loo", "reinforce:hidden=none,baseline=mean"
    options = {"batch_episodes": 2, "batches": 400, "fit_steps": 0, "backend": "gymnasium"}
    reading = sg.variance(BANDIT, *recipes, **options)
    assert [row["biased"] for row in reading.rows] == [False, True]
    assert not reading.to_json()["target"]["exact"] and reading.splits is None
    assert close(reading.target_size, (2 / 16) ** 0.5)


@pytest.mark.slow
def test_mujoco_states_are_restored():
    pytest.importorskip("mujoco")
    options = {"batches": 16, "batch_episodes": 20, "fit_steps": 0, "backend": "gymnasium"}
    reading = sg.variance("InvertedPendulum-v5", "reinforce:hidden=none", split=200, **options)
    _, action, trajectory = reading.splits[0]
    assert action.low > 0 and trajectory.low > 0


@pytest.mark.slow
def test_the_example_trains_compares_and_is_measured_at_its_checkpoint():
    assert len(EXAMPLE.read_text().splitlines()) < 50
    plain = "reinforce:hidden=none,gamma=0.9,lr=0.02"
    by_name = f"{plain},estimator={EXAMPLE}:TimeBaseline"
    own = runpy.run_path(str(EXAMPLE))["TimeBaseline"]()
    as_object = sg.Recipe.parse(plain).replace(estimator=own)

    sg.train(CHAIN, by_name, episodes=500, out="run", env_args={"offset": -0.05})
    policy = sg.load("run")
    assert policy.probabilities([3, 2])[1] > 0.6  # one step from the goal, it goes right
    compared = sg.compare(CHAIN, by_name, as_object, episodes=500, seeds=2).to_json()["rows"]
    assert compared[0]["per_seed"] == pytest.approx(compared[1]["per_seed"])

    reading = sg.variance(
        "run", "reinforce", by_name, as_object, batches=256, fit_steps=5000, split=0
    )
    assert reading.to_json()["gamma"] == 0.9
    assert not any(row["biased"] for row in reading.rows)
    assert reading.scores[1].cut.low > 1
    assert reading.scores[1].mse == reading.scores[2].mse
    with pytest.raises(sg.InputError, match="hidden=none"):
        sg.variance("run", "reinforce:hidden=8")


@pytest.mark.slow
def test_the_order_of_the_rows_plays_no_part():
    recipes = "steady:psi_hidden=8", "reinforce"
    options = {"batches": 16, "fit_steps": 200, "split": 0}
    one, other = (
        sg.variance("steadygrad/GaussianBandit-v0", *order, **options)
        for order in (recipes, recipes[::-1])
    )
    for row, same in zip(one.rows, other.rows[::-1], strict=True):
        assert row | {"cut": 0, "cut_ci": 0} == same | {"cut": 0, "cut_ci": 0}
    assert [row.activation for row in other.setup.rows] == ["tanh", "relu"]
    assert one.to_json()["policy"] == other.to_json()["policy"]
    assert one.to_json()["policy"]["recipe"] == "reinforce"
    assert "a fresh one of reinforce (network=mlp, hidden=64," in " ".join(one.table().notes)


@pytest.mark.slow
def test_at_a_runs_policy_q_keeps_its_own_activation():
    run = Path(sg.train("Pendulum-v1", QUICK, steps=32).dir)
    environment = Environment.find("Pendulum-v1", None, "auto", 0)
    setup = MeterSetup.from_recipes(environment, [sg.Recipe("steady")], run, None)
    assert (setup.rows[0].activation, setup.architecture.activation) == ("relu", "tanh")
    assert setup.policy_settings["hidden"] == (8,)


@pytest.mark.slow
def test_every_thread_asks_for_full_precision():
    seen = set()

    def record():
        seen.add((threading.current_thread(), jax.config.jax_default_matmul_precision))

    class Task(Lottery):
        def step(self, state, action, key):
            record()
            return super().step(state, action, key)

    class Estimator(sg.Estimator):
        def weigh(self, state, rollout):
            record()
            return sg.Terms(rollout.reward)

    recipe = sg.Recipe("reinforce", hidden="none", estimator=Estimator())
    sg.variance(Task, recipe, batches=16, fit_steps=0, split=0)
    # Before it measures, the main thread also traces for shapes alone.
    main = threading.main_thread()
    assert {precision for thread, precision in seen if thread is not main} == {"highest"}
    assert (main, "highest") in seen and jax.config.jax_default_matmul_precision is None


class Broken(sg.Estimator):
    def weigh(self, state, rollout):
        return sg.Terms(rollout.rewards)


@pytest.mark.parametrize(
    ("recipes", "options", "message"),
    [
        ((), {}, "at least one recipe"),
        (("ppo", "ppo:gamma=0.5"), {}, "same gamma"),
        (("ppo", "ppo:discount_gradient=true"), {}, "same discount_gradient"),
        (("ppo:hidden=none", "ppo"), {}, "one policy"),
        (("ppo:critic_hidden=8", "ppo:critic_hidden=9"), {}, "one V"),
        (("reinforce:batch_episodes=3",), {"batch_episodes": 4}, "same batch_episodes"),
        (("reinforce:baseline=loo",), {"batch_episodes": 1}, "other episodes"),
        (("reinforce:horizon=5",), {}, "no effect"),
        (("ppo:critic_lr=0.1", "ppo:critic_lr=0.2"), {}, "one V"),
        (("ppo",), {"batches": 3}, "from 16"),
        (("ppo",), {"batch_episodes": "1e9"}, "memory"),
        (("ppo",), {"split": 10, "backend": "gymnasium"}, "restore"),
        ((sg.Recipe("reinforce", hidden="none", estimator=Broken()),), {}, "rewards"),
    ],
)
def test_bad_input_writes_nothing(recipes, options, message):
    with pytest.raises(sg.InputError, match=message):
        sg.variance(BANDIT, *recipes, **options)
    assert not list(Path().iterdir())
