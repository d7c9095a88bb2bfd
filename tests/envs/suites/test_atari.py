import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from numpy.testing import assert_allclose, assert_array_equal
from support import read_log

import steadygrad as sg
from steadygrad.envs.environment import Environment
from steadygrad.envs.source import EnvSource
from steadygrad.envs.suites.pong_frames import REDUCTIONS, lit

pytest.importorskip("ale_py")


def make(game="ALE/Pong-v5", **args):
    return EnvSource.parse(game, args).make()


@pytest.mark.parametrize("game", ["ALE/Pong-v5", "PongNoFrameskip-v4", "ale_py:ALE/Pong-v5"])
def test_a_step_is_four_frames(game):
    env = make(game)
    seen, before = env.reset(seed=0)
    after = env.step(np.zeros(1, int))[-1]
    assert seen.shape == (1, 4, 84, 84)
    assert after["episode_frame_number"] - before["episode_frame_number"] == 4


@pytest.mark.parametrize("game", ["ALE/Pong-v5", "ale_py:ALE/Pong-v5"])
def test_a_stock_id_has_the_protocol_with_or_without_its_module(game):
    source = EnvSource.parse(game)
    assert source.id == "ALE/Pong-v5"
    assert source.protocol == {
        "frames": "standard",
        "actions": None,
        "frameskip": 4,
        "noop_max": 30,
        "use_fire_reset": True,
        "repeat_action_probability": 0.25,
        "full_action_space": False,
        "max_num_frames_per_episode": 108_000,
    }


@pytest.mark.parametrize("name", ["MyBreakout-v0", "ALE/Breakout-v5", "ale_py:ALE/Breakout-v5"])
def test_a_users_own_registration_is_played_as_registered(name, monkeypatch):
    spec = EnvSpec(
        name.rpartition(":")[2],
        "ale_py.env:AtariEnv",
        max_episode_steps=20,
        kwargs={"game": "breakout", "obs_type": "ram", "difficulty": 1, "mode": 4, "frameskip": 2},
        additional_wrappers=(gym.wrappers.FrameStackObservation.wrapper_spec(stack_size=2),),
    )
    monkeypatch.setitem(gym.registry, spec.id, spec)
    environment, real = Environment.find(name, workers=0), gym.make(spec.id)
    assert (environment.source.id, environment.source.protocol) == (None, None)
    assert environment.task.time_limit == 20
    with environment.simulator(1, expected_steps=20, cores=1) as simulator:
        simulator.reset(np.array([3]))
        real.reset(seed=3)
        for _ in range(20):
            step, expected = simulator.step((np.ones(1, int),)), real.step(1)[0]
    assert step.truncated[0]
    assert_array_equal(step.last_observation[0][0], expected)


def test_the_envpool_backend_is_refused():
    with pytest.raises(sg.InputError, match=r"ale-py.*backend"):
        Environment.find("ALE/Pong-v5", backend="envpool")


def test_a_score_is_a_whole_game_unclipped():
    env, rng, rewards, lives = make("ALE/SpaceInvaders-v5"), np.random.default_rng(0), [], set()
    env.reset(seed=0)
    while not (step := env.step(rng.integers(6, size=1)))[2][0]:
        rewards.append(step[1][0])
        lives.add(int(step[4]["lives"][0]))
    assert max(rewards) >= 5 and lives == {1, 2, 3}


def test_lit_pixels_are_those_of_karpathys_rule():
    env = gym.make("ale_py:ALE/Pong-v5")
    env.reset(seed=0)
    for _ in range(30):
        colour = env.step(0)[0]
    expected = ~np.isin(colour[35:195:2, ::2, 0], (144, 109))
    assert 20 < expected.sum() < 60
    assert_array_equal(lit(env.unwrapped.ale.getScreenGrayscale()[None])[0], expected)


def test_reduced_frames_keep_motion_and_exact_places():
    screens = np.zeros((3, 210, 160), np.uint8)
    screens[[0, 1, 2], [45, 47, 49], 100] = 236
    coarse, difference = (
        r.from_history(r.from_screen(screens)[None, -r.depth :])[0]
        for r in (REDUCTIONS["coarse"], REDUCTIONS["difference"])
    )
    assert (difference[7, 50], difference[6, 50], difference[5, 50]) == (254, 0, 127)
    rows = np.linspace(0, 79, 20)
    assert_allclose(coarse.sum(2) @ rows / 2, [7, 1, 1], atol=1e-4)


def test_pong_frames_are_never_applied_to_another_game():
    with pytest.raises(sg.InputError, match="for Pong alone"):
        sg.train("ALE/Breakout-v5", env_args={"frames": "coarse"})
    with pytest.raises(sg.InputError, match="for Pong alone"):
        sg.train("ALE/Breakout-v5", "pong-reinforce")


@pytest.mark.slow
def test_karpathys_recipe_trains_records_its_protocol_and_can_be_scored_and_watched():
    run = sg.train("ALE/Pong-v5", "pong-reinforce:batch_episodes=2,hidden=8", episodes=2)
    protocol = json.loads((run.dir / "settings.json").read_text())["protocol"]
    expected = {"frames": "difference", "frameskip": 4, "repeat_action_probability": 0.25}
    assert expected.items() <= protocol.items()
    assert read_log(run, "episodes")["return"].max() <= -15
    assert sg.eval(run, episodes=1).mean <= -15
    pytest.importorskip("imageio_ffmpeg")
    assert sg.watch(run, out="pong.gif", max_steps=20).frames == 21
