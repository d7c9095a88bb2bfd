"""Random play, rules and policy objects in `compare` and `eval`."""

from pathlib import Path

import numpy as np
import pytest
from info_envs import Shop
from support import QUICK
from toy_envs import MaskInInfo

import steadygrad as sg


def always_right(observation):
    return 1


def test_a_rule_and_random_play_are_rows_on_the_held_out_task_and_stay_in_the_folder():
    options = {"eval_env_args": {"bonus": 10}, "info": "cost", "eval_episodes": 100}
    result = sg.compare(
        Shop, QUICK, always_right, "Random", steps=64, seeds=2, out="out", **options
    )
    for rows in (result.rows, sg.report("out").rows):
        _, rule, random = rows
        assert rule.name == "always_right" and rule.per_seed == pytest.approx([11, 11])
        assert abs(random.mean - 10.5) < 4 * 0.3 / np.sqrt(200)
        # All play the same episodes, whose lengths decide their cost.
        assert len({row.seeds[0].history.info["cost"] for row in rows}) == 1
    sg.train(Shop, QUICK, steps=32, out="out", overwrite=True)
    assert [file.name for file in Path("out").iterdir()] == ["seed-0"]


@pytest.mark.parametrize(
    ("env", "rule", "message"),
    [
        (Shop, lambda observation: 2, "bad action, 2.*from 0 to 1"),
        (Shop, lambda observation: observation[3], r"IndexError.*test_fixed_policies.py, line"),
        (Shop, lambda: 1, "takes 0 positional"),
        (Shop, "absent.py:rule", "There is no file absent.py"),
        ("Pendulum-v1", lambda observation: np.nan, "NaN"),
        (MaskInInfo, lambda observation, mask: mask.argmin(), "mask forbids"),
    ],
)
def test_a_bad_rule_is_refused_before_training(env, rule, message, tmp_path):
    with pytest.raises(sg.InputError, match=message):
        sg.compare(env, QUICK, rule, steps=64)
    assert not list(tmp_path.iterdir())


def test_a_rule_that_remembers_sees_one_episode_at_a_time():
    class Counting:
        def reset(self):
            self.steps = 0

        def __call__(self, observation):
            self.steps += 1
            return int(observation[0] == self.steps - 1)

    assert sg.eval(Counting(), env=Shop, episodes=20).returns == pytest.approx(np.ones(20))


def test_eval_takes_all_seeds_a_policy_or_its_file():
    trained = sg.train("CartPole-v1", QUICK, steps=64, seeds=2)
    both, policy = sg.eval(trained, episodes=4), trained.runs[1].policy
    alone = sg.eval(trained.runs[1], episodes=4)
    assert both.per_seed[1] == alone.mean and both.mean == np.mean(both.per_seed)
    assert sg.eval(policy, episodes=4).mean == alone.mean
    assert sg.eval(policy.save("p.safetensors"), env="CartPole-v1", episodes=4).mean == alone.mean
    assert sum(bar.get_height() for bar in both.plot().axes[0].patches) == 8
    with pytest.raises(sg.InputError, match="name its environment"):
        sg.eval("p.safetensors")
    with pytest.raises(sg.InputError, match="no best policy"):
        sg.eval(trained, best=True)
