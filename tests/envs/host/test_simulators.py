"""Every way of running an environment gives the same real transitions."""

import copy
import itertools
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toy_envs import Counter, Echo, Faulty, MaskByMethod, MaskInInfo

from steadygrad.envs.host.backends import open_simulator
from steadygrad.envs.source import EnvSource
from steadygrad.errors import InputError, RunError

IN_PROCESS = [0, *AutoresetMode]
EVERY_WAY = [*IN_PROCESS, 2]
NOTHING = (np.zeros(2, np.int32),)


def simulate(factory, way=0, num_envs=2):
    """`way` is a number of workers, or the autoreset mode of a vector environment."""
    if isinstance(way, AutoresetMode):
        factory, way = partial(SyncVectorEnv, [factory] * num_envs, autoreset_mode=way), 0
    return open_simulator(
        EnvSource.parse(factory), num_envs, workers=way, cores=2, expected_steps=1
    )


def play(simulator, steps, first_seed=0):
    """The reset and every step after it, under random legal actions."""
    generator = np.random.default_rng(0)
    played = [copy.deepcopy(simulator.reset(first_seed + np.arange(simulator.num_envs)))]
    for _ in range(steps):
        actions = simulator.actions.sample(simulator.num_envs, played[-1].mask, generator)
        played.append(copy.deepcopy(simulator.step(actions)))
    return played


def transitions(played, row):
    return [
        (
            before.observation[0][row].item(),
            after.reward[row],
            (
                after.last_observation[row][0]
                if row in after.last_observation
                else after.observation[0][row]
            ).item(),
            after.terminated[row],
            after.truncated[row],
        )
        for before, after in itertools.pairwise(played)
        if after.valid[row]
    ]


@pytest.mark.parametrize("truncate", [False, True])
@pytest.mark.parametrize("way", EVERY_WAY)
def test_three_step_episodes(way, truncate):
    episode = [(0, 1, 1, False, False), (1, 2, 2, False, False), (2, 3, 3, not truncate, truncate)]
    with simulate(partial(Counter, truncate=truncate), way) as simulator:
        play(simulator, 3)  # a reset straight after an ending must leave no filler step behind
        played = play(simulator, 12)
    assert played[1].valid.all()
    for row in range(2):
        assert transitions(played, row) == episode * (3 if way is AutoresetMode.NEXT_STEP else 4)
    for step in played:
        assert not (step.reward + step.terminated + step.truncated)[~step.valid].any()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_copies_that_end_at_different_times(mode):
    def factory():
        return SyncVectorEnv([partial(MaskInInfo, n) for n in (2, 3, 5)], autoreset_mode=mode)

    with simulate(factory, num_envs=7) as simulator:
        assert simulator.num_envs == 3
        played = play(simulator, 12)
    for row, length in enumerate((2, 3, 5)):
        episode = [(t, t + 1, t + 1, t + 1 == length, False) for t in range(length)]
        assert transitions(played, row)[: 2 * length] == episode * 2


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "Taxi-v4"])
def test_the_bits_do_not_depend_on_the_workers(env_id):
    runs = []
    for workers in (0, 2, None):
        with simulate(env_id, workers, num_envs=3) as simulator:
            runs.append(play(simulator, 210))
    assert any(step.last_observation for step in runs[0])
    np.testing.assert_equal(runs[1], runs[0])
    np.testing.assert_equal(runs[2], runs[0])


@pytest.mark.parametrize("way", IN_PROCESS)
def test_each_copy_is_gymnasium_with_its_own_seed(way):
    with simulate(partial(gym.make, "CartPole-v1"), way) as simulator:
        assert simulator.time_limit == 500
        (observation,) = simulator.reset(np.array([7, 2**31 - 1])).observation
        expected = [gym.make("CartPole-v1").reset(seed=seed)[0] for seed in (7, 2**31 - 1)]
        np.testing.assert_array_equal(observation, expected)


def test_a_natively_vectorised_environment_takes_one_seed():
    with simulate(lambda: gym.make_vec("CartPole-v1", 4)) as simulator:
        first, again, other = play(simulator, 40), play(simulator, 40), play(simulator, 0, 9)
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first[0].observation, other[0].observation)
    for before, after in itertools.pairwise(first[1:]):
        np.testing.assert_array_equal(after.valid, ~before.terminated)


def test_the_time_limit_is_the_tightest_one():
    with simulate(lambda: gym.wrappers.TimeLimit(gym.wrappers.TimeLimit(Counter(), 2), 9)) as sim:
        assert sim.time_limit == 2
    with simulate(Counter) as simulator:
        assert simulator.time_limit is None


@pytest.mark.parametrize("way", [0, 2, AutoresetMode.SAME_STEP])
def test_an_inactive_environment(way):
    with simulate(Counter, way) as simulator:
        play(simulator, 2)
        step = simulator.step(NOTHING, active=np.array([False, True]))
        assert step.valid.tolist() == step.terminated.tolist() == [False, True]
        assert step.reward.tolist() == [0, 3] and list(step.last_observation) == [1]
        paused = not isinstance(way, AutoresetMode)  # a vector environment plays on
        assert simulator.step(NOTHING).reward.tolist() == [3 if paused else 1, 1]


@pytest.mark.parametrize("way", [0, 1, AutoresetMode.NEXT_STEP])
def test_nested_actions_reach_the_environment_as_members_of_the_space(way):
    space = Dict(
        arm=Tuple([Box(-0.1, 0.3, (2, 2), np.float64), Box(0, np.inf, ())]),
        gear=Discrete(3, start=-1),
        grid=MultiDiscrete([[2, 3], [4, 5]]),
        lights=MultiBinary(3),
    )
    if isinstance(way, AutoresetMode):  # Gymnasium itself hands a scalar Box over as no array
        space["arm"] = Tuple(space["arm"][:1])
    with simulate(partial(Echo, space), way) as simulator:
        simulator.reset(np.arange(2))
        actions = simulator.actions.sample(2, None, np.random.default_rng(0))
        np.testing.assert_equal(simulator.step(actions).observation, actions)


@pytest.mark.parametrize("env", [MaskInInfo, MaskByMethod])
@pytest.mark.parametrize("way", EVERY_WAY)
def test_the_mask_belongs_to_the_observation(env, way):
    with simulate(lambda: gym.Wrapper(env()), way) as simulator:
        assert simulator.masked
        played = play(simulator, 8)
    for step, following in itertools.pairwise(played):
        assert step.mask.any(axis=1).all()
        if following.valid[0]:
            assert step.mask[0].nonzero()[0].tolist() == step.observation[0][0].tolist()


@pytest.mark.parametrize("way", IN_PROCESS)
def test_no_legal_action_in_the_middle_of_an_episode(way):
    class Stuck(MaskInInfo):
        def legal(self):
            return super().legal() & (self.count[0] < 2)

    with (
        simulate(Stuck, way) as sim,
        pytest.raises(RunError, match=r"step 2 of environment 0.*no legal"),
    ):
        play(sim, 2)


@pytest.mark.parametrize("reward", [np.float32(7), 7, np.int8(7), np.array(7.0), np.array([7.0])])
def test_a_reward_may_be_any_one_number(reward):
    with simulate(partial(Faulty, lambda: {"reward": reward})) as simulator:
        assert play(simulator, 2)[-1].reward.tolist() == [2, 7]


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": None}, "the reward must be one number, but is None"),
        ({"reward": np.ones(2)}, "the reward must be one number"),
        ({"reward": np.nan}, "the reward is nan"),
        ({"reward": 1e39}, r"the reward is 1e\+39"),
        ({"obs": np.array([-np.inf])}, r"the observation is -inf at index \[0\]"),
        ({"obs": np.array([1e39])}, "the observation is inf"),
        ({"obs": np.array([np.nan]), "truncated": True}, "the last observation is nan"),
        ({"obs": np.float32(1)}, r"bad observation. value has shape \(\), not \(1,\)"),
        ({"obs": None}, "bad observation"),
    ],
)
def test_a_bad_value_is_named_with_its_step_and_environment(change, message):
    fault = pytest.raises(RunError, match=f"step 2 of environment 1: {message}")
    with simulate(partial(Faulty, lambda: change)) as simulator, fault:
        play(simulator, 2)


@pytest.mark.parametrize("way", EVERY_WAY)
def test_a_nan_is_named_with_its_key(way):
    def factory():
        env = Faulty(lambda: {"obs": np.float32([np.nan])})
        space = Dict(speed=env.observation_space)
        return gym.wrappers.TransformObservation(env, lambda speed: {"speed": speed}, space)

    fault = pytest.raises(RunError, match="step 2 of environment 1: the observation's speed is nan")
    with simulate(factory, way) as simulator, fault:
        play(simulator, 2)


class FourValues(Counter):
    def step(self, action):
        return self.count, 0.0, False, {}


class BareReset(Counter):
    def reset(self, **kwargs):
        return self.count


class NoSeed(Counter):
    def reset(self):
        return self.count


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: gym.wrappers.TimeLimit(env, 9)])
@pytest.mark.parametrize("env", [FourValues, BareReset, NoSeed])
def test_the_old_gym_api_is_refused_before_training(env, wrap):
    with pytest.raises(InputError, match=r"old Gym API.*terminated, truncated"):
        simulate(lambda: wrap(env()), way=None)


@pytest.mark.parametrize("way", [0, 2, AutoresetMode.NEXT_STEP])
def test_a_factory_that_returns_one_object_is_refused(way):
    env = Counter()
    with pytest.raises(InputError, match="same Counter object"):
        simulate(lambda: gym.Wrapper(env), way)


def test_a_factory_that_returns_no_environment_is_refused():
    with pytest.raises(InputError, match=r"Expected a gymnasium\.Env.*got None"):
        simulate(lambda: None)
