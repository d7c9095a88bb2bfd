"""Async and native vector environments give the transitions that sync ones do."""

from copy import deepcopy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from toy_envs import Counter

from steadygrad.envs.host.vector import VectorAdapter
from steadygrad.errors import RunError

pytestmark = pytest.mark.filterwarnings("ignore:os.fork")

ASYNC = [AsyncVectorEnv, partial(AsyncVectorEnv, shared_memory=False)]


def play(simulator, steps):
    played = [deepcopy(simulator.reset(np.arange(simulator.num_envs)))]
    actions = (np.zeros(simulator.num_envs, np.int32),)
    return played + [deepcopy(simulator.step(actions)) for _ in range(steps)]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vectorize", ASYNC)
def test_async_transitions_are_those_of_sync(vectorize, mode):
    def rounds(vectorize):
        env = vectorize([partial(Counter, truncate=True)] * 3, autoreset_mode=mode)
        env.set_attr("length", [1, 2, 3])
        with VectorAdapter(env) as simulator:
            # Each reset finds other environments at the end of an episode.
            return [play(simulator, steps) for steps in (1, 2, 3, 7)]

    played = rounds(vectorize)
    np.testing.assert_equal(played, rounds(SyncVectorEnv))
    assert [steps[1].reward.tolist() for steps in played] == [[1, 1, 1]] * 4
    assert played[-1][3].last_observation[2][0] == 3


@pytest.mark.parametrize("mode", ["sync", "async", "vector_entry_point"])
@pytest.mark.parametrize(("given", "limit"), [(None, 500), (40, 40), (900, 900)])
def test_the_time_limit_is_the_one_given_to_make_vec(mode, given, limit):
    args = {"max_episode_steps": given} if given else {}
    env = gym.vector.VectorWrapper(gym.make_vec("CartPole-v1", 2, mode, **args))
    with VectorAdapter(env) as simulator:
        assert simulator.time_limit == limit


@pytest.mark.parametrize("vectorize", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize(("limits", "longest"), [((4, 9), 9), ((4, -1), None)])
def test_no_sub_environment_is_cut_at_anothers_limit(vectorize, limits, longest):
    env = vectorize([partial(gym.make, "CartPole-v1", max_episode_steps=n) for n in limits])
    with VectorAdapter(env) as simulator:
        assert simulator.time_limit == longest


class BadEnding(Counter):
    """Observes its step number in two ways, and `last` at the end."""

    observation_space = Tuple([Box(0, 9, (1,)), Dict(step=Discrete(9))])

    def __init__(self, last, **args):
        super().__init__(**args)
        self.last = last

    def reset(self, **args):
        return (super().reset(**args)[0], {"step": 0}), {}

    def step(self, action):
        count, reward, *flags, info = super().step(action)
        return self.last if any(flags) else (count, {"step": int(reward)}), reward, *flags, info


NOT_FINITE = (np.float32([np.nan]), {"step": 2})
OUT_OF_RANGE = (np.float32([2]), {"step": -1})
WRONG_SHAPE = (np.zeros(5), {"step": 2})
# Gymnasium itself cannot put None or another shape in a batch.
BAD_ENDINGS = [
    *((last, mode) for last in (NOT_FINITE, OUT_OF_RANGE) for mode in AutoresetMode),
    *((last, AutoresetMode.SAME_STEP) for last in (None, WRONG_SHAPE)),
]


@pytest.mark.parametrize("vectorize", [SyncVectorEnv, partial(AsyncVectorEnv, context="fork")])
@pytest.mark.parametrize(("last", "mode"), BAD_ENDINGS)
def test_an_unusable_observation_at_a_termination_is_accepted(last, mode, vectorize):
    env = vectorize([partial(BadEnding, last, length=n) for n in (2, 5)], autoreset_mode=mode)
    with VectorAdapter(env) as simulator:
        played = play(simulator, 4)
    assert [step.reward[0] for step in played if step.valid[0]][:3] == [1, 2, 1]
    assert [step.observation[1][1] for step in played] == [0, 1, 2, 3, 4]
    ending = played[2]
    assert ending.terminated.tolist() == [True, False]
    for box, step in (ending.last_observation[0], [rows[0] for rows in ending.observation]):
        assert 0 <= box <= 2 and 0 <= step <= 2


@pytest.mark.parametrize(("last", "mode"), BAD_ENDINGS)
def test_an_unusable_observation_at_a_truncation_is_a_fault(last, mode):
    makers = [partial(BadEnding, last, length=2, truncate=flag) for flag in (False, True)]
    fault = pytest.raises(RunError, match=r"step 2.*(observation|final_obs)")
    with VectorAdapter(SyncVectorEnv(makers, autoreset_mode=mode)) as simulator, fault:
        play(simulator, 2)


def test_a_native_environment_may_leave_out_a_terminal_observation():
    class Native(VectorEnv):
        num_envs, single_observation_space, single_action_space = 2, Box(0, 9, (1,)), Discrete(2)
        autoreset_mode = AutoresetMode.NEXT_STEP

        def reset(self, *, seed=None, options=None):
            return np.ones((2, 1)), {}

        def step(self, actions):
            return [None, np.full(1, 7)], [1, 1], [True, False], [False, False], {}

    with VectorAdapter(Native()) as simulator:
        assert play(simulator, 1)[1].observation[0].tolist() == [[1], [7]]
