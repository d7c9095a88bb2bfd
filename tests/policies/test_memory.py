"""Policies that remember: what they carry, when they forget, and that they learn from it."""

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from learning_envs import picture
from numpy.testing import assert_allclose
from support import spec_of

import steadygrad as sg
from steadygrad.policies.memory import stack_frames
from steadygrad.policies.observations import Inputs

GRU = "ppo:memory=gru,memory_size=8,hidden=8,envs=4,horizon=12,sequence=5,epochs=2,minibatches=2"


class Cue(sg.CompiledEnv):
    """The first observation shows the answer, which pays at the fourth step. Option 2 is masked."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(3)
    max_episode_steps = 5

    def reset(self, key):
        return jax.random.randint(key, (), 0, 2), jnp.int32(0)

    def observe(self, state):
        cue, age = state
        return jnp.array([(2 * cue - 1) * (age == 0), age / 5], jnp.float32)

    def action_mask(self, state):
        return jnp.array([True, True, False])

    def step(self, state, action, key):
        cue, age = state
        return (cue, age + 1), (age == 3) * (action == cue) * 1.0, False


LEGAL = [True, True, False]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return sg.train(
        Cue, f"{GRU},lr=0.003,entropy=0.05", steps=30_000, out=tmp_path_factory.mktemp("cue")
    )


def test_a_memory_learns_what_no_single_observation_shows(trained):
    control = sg.train(Cue, "ppo:hidden=8,envs=4,horizon=12,lr=0.003", steps=30_000)
    error = 0.5 / np.sqrt(control.runs[0].score_episodes)
    assert control.score < 0.5 + 4 * error < 0.95 < trained.score
    assert sg.eval(trained, env=Cue, episodes=20, greedy=True).mean == 1


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
@pytest.mark.slow_except("compiled")
def test_training_sees_each_step_as_a_policy_that_plays_its_episode_does(backend):
    """This covers resets, the memory between batches, and the bootstrap at a truncation."""
    # With no learning and no normaliser, one policy plays both batches.
    recipe = f"{GRU},lr=0,normalize_observations=false,normalize_rewards=false,stagger=none"
    spec = spec_of(Cue, recipe, backend)
    algorithm, state = spec.algorithm, spec.fresh_state(0)
    engine, batches = spec.engine(0, cores=1, alone=True), []
    for update in range(2):
        raw = (
            engine.sampler.collect(spec.program.agent(state), update).rollout
            if backend != "compiled"
            else None
        )
        changes, batch, *_ = spec.program.prepare(spec.numbers, state, raw)
        state = state._replace(**changes)
        batches.append(batch)
    engine.close()

    rollouts = jax.device_get([batch.rollout for batch in batches])
    policy = algorithm.policy(state)
    for rollout in rollouts:
        for t in range(12):
            seen = rollout.observation.vector[t, 0]
            assert policy.value(seen) == pytest.approx(rollout.value[t, 0], abs=1e-5)
            acted = np.exp(rollout.policy.log_probabilities[t, 0, 0])
            assert_allclose(policy.probabilities(seen, LEGAL), acted, atol=1e-6)
            policy.act(seen, mask=LEGAL)
            if rollout.truncated[t, 0]:
                bootstrap = rollout.next_value[t, 0]
                assert policy.value([0, 1]) == pytest.approx(bootstrap, abs=1e-5)
                policy.reset()
                assert policy.value([0, 1]) != pytest.approx(bootstrap, abs=1e-3)

    @jax.jit
    def worst_ratio(batch):
        surrogate = algorithm.at().surrogate(state.estimator, *batch[:2])
        errors = surrogate.mean(state.actor.module, lambda pi, s: abs(s.ratio(pi) - 1))
        return errors, surrogate.samples.size

    assert_allclose(worst_ratio(batches[1]), (0, 48), atol=1e-7)


@pytest.mark.slow
def test_the_gradient_over_whole_episodes_is_that_of_playing_them_step_by_step():
    recipe = "reinforce:memory=lstm,memory_size=4,hidden=4,batch_episodes=3,gamma=1"
    algorithm = sg.algorithm("CartPole-v1", recipe, env_args={"max_episode_steps": 30})

    @jax.jit
    def both(key):
        state, raw = algorithm.collect(algorithm.init(key))
        batch = algorithm.prepare(state, raw)[1]
        surrogate = algorithm.at().surrogate(state.estimator, *batch[:2])

        def total(weights, keep):
            agent = algorithm.agent(state)._replace(actor=state.actor.at(weights))

            def step(memory, row):
                decision = agent.decide(row[0], None, jnp.zeros((3, 2)), keep(memory))
                return decision.memory, decision.policy.log_prob(row[1])

            _, log_probs = jax.lax.scan(step, jnp.zeros((3, 8)), (raw.observation, raw.action))
            return (log_probs * batch.terms.weight * raw.valid).sum()

        full, cut = (
            jax.grad(total)(state.actor.weights, f) for f in (lambda m: m, jax.lax.stop_gradient)
        )
        return surrogate.estimate(state.actor, surrogate.samples), full, cut, raw.valid

    ours, full, cut, valid = both(jax.random.key(0))
    assert not valid.all()
    assert np.abs(ours - full).max() < 0.01 * np.abs(ours - cut).max()


def test_an_exported_policy_plays_an_episode_as_the_original_does(trained):
    pytest.importorskip("jax2onnx")
    import onnxruntime

    sg.export(trained, out="cue.onnx", greedy=True)
    model, policy = onnxruntime.InferenceSession("cue.onnx"), sg.load(trained)
    memory, masks = np.zeros((2, 8), np.float32), np.array([LEGAL] * 2)
    for age in range(4):
        seen = np.float32([[-(age == 0), age / 5], [age == 0, age / 5]])
        action, memory = model.run(
            None, {"observation": seen, "action_mask": masks, "memory": memory}
        )
        assert action.tolist() == policy.act(seen, greedy=True, mask=masks).tolist()
    assert action.tolist() == [0, 1]
    with pytest.raises(sg.InputError, match=r"remembers 2 episodes.*reset"):
        policy.act(seen[0], mask=LEGAL)


def test_a_stack_holds_the_latest_frames_newest_first():
    memory = np.zeros((1, 2 * (1 + 4)), np.float32)
    for number in range(1, 5):
        frame = Inputs(np.float32([[-number]]), (np.full((1, 2, 2, 1), number, np.uint8),))
        stacked, memory = stack_frames(frame, memory)
    assert stacked.vector.tolist() == [[-4, -3, -2]]
    assert stacked.images[0].dtype == np.uint8 and stacked.images[0][0, 1, 0].tolist() == [4, 3, 2]


@pytest.mark.slow
def test_your_own_cell_trains_under_trpo_and_is_asked_for_again():
    recipe = sg.Recipe("trpo", memory=eqx.nn.GRUCell, memory_size=4, hidden=(4,), envs=4, horizon=8)
    run = sg.train(Cue, recipe, steps=64, eval_episodes=0)
    assert run.frame("metrics").kl.max() > 0
    with pytest.raises(sg.InputError, match="your own cell"):
        sg.load(run)
    assert sg.load(run, eqx.nn.GRUCell).memory_size == run.policy.memory_size == 4


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["memory=lstm,memory_size=4", "frame_stack=3"])
def test_images_train_resume_and_export(memory):
    recipe = f"ppo:{memory},hidden=8,envs=4,horizon=8,epochs=1"
    for steps in (64, 128):
        run = sg.train(picture, recipe, steps=steps, out="out")
    assert run.steps == 128 and np.isfinite(run.frame("metrics").value_loss).all()
    pytest.importorskip("jax2onnx")
    assert sg.export(run, out="p.onnx").ports.inputs[-1].shape[1] == run.policy.memory_size


@pytest.mark.slow
def test_the_meter_finds_a_control_variate_unbiased_unless_its_residual_is_shrunk():
    shared = "memory=gru,memory_size=4,hidden=4"
    stein = f"reinforce:{shared},control=stein,psi_hidden=4"
    rows = stein, f"{stein},residual=0.1"
    whole, shrunk = sg.variance(Cue, *rows, batches=2000, fit_steps=0).rows
    assert not whole["biased"] and shrunk["biased"]


@pytest.mark.slow
def test_a_rollout_from_plain_steps_recovers_the_memory():
    algorithm = sg.algorithm(Cue, GRU, steps=480)

    @jax.jit
    def both(key):
        state, own = algorithm.collect(algorithm.step(algorithm.init(key))[0])
        (seen,), steps = own.observation, (own.reward, own.terminated, own.truncated)
        given = algorithm.rollout(
            state, seen, own.action, *steps, seen, own.mask, None, own.memory[0]
        )
        return own.memory, given.memory

    own, given = both(jax.random.key(0))
    assert np.abs(own[0]).max() > 0
    assert_allclose(given, own, atol=1e-5)
