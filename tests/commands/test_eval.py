import json
import subprocess
import sys
from pathlib import Path

import learning_envs as envs
import numpy as np
import pytest
from support import QUICK, read_log

import steadygrad as sg


@pytest.mark.slow
def test_short_episodes_are_not_favoured():
    run = sg.train(envs.ShortOrLong, QUICK, steps=32)
    result = sg.eval(run, env=envs.ShortOrLong, episodes=1001)
    error = 3 * result.sd / np.sqrt(1001)
    assert len(result.returns) == 1001 and abs(result.mean - 50.5) < error

    # Environments that race to the same count would stop while the long episodes are under way.
    raced = sg.train(envs.ShortOrLong, "a2c:envs=500,horizon=1,hidden=8", episodes=1001)
    assert abs(read_log(raced, "episodes")["return"][:1001].mean() - 50.5) > error


def test_an_environment_that_never_ends_trains_and_is_scored_up_to_a_cap():
    run = sg.train(envs.Endless, "reinforce:episode_cap=20,batch_episodes=2,hidden=8", episodes=4)
    assert read_log(run, "episodes")["length"].tolist() == [20] * 4
    result = sg.eval(run, env=envs.Endless, episodes=2)
    assert result.returns.tolist() == [10_000] * 2 and "stopped at the cap" in str(result)


@pytest.mark.slow
def test_a_budget_of_episodes_that_never_end_stops_with_the_reason():
    with pytest.raises(sg.RunError, match="No episode has ended"):
        sg.train(envs.Steps(length=np.inf), QUICK, episodes=1)


def test_eval_keeps_the_runs_arguments_and_repeats_itself():
    run = sg.train("CartPole-v1", QUICK, steps=32, env_args={"max_episode_steps": 9})
    assert sg.eval(run).returns.max() == 9
    first, again, other = (
        sg.eval(run, seed=s, env_args={"max_episode_steps": 99}) for s in (0, 0, 1)
    )
    assert first.to_json() == again.to_json() != other.to_json()
    with pytest.raises(sg.InputError, match="other spaces"):
        sg.eval(run, env="Acrobot-v1")


@pytest.mark.parametrize("name", ["planted.py:Env", "planted:CartPole-v1", None])
def test_opening_a_run_never_runs_what_it_names(name):
    Path("planted.py").write_text("open('imported', 'w')")
    file = sg.train("CartPole-v1", QUICK, steps=32, out="out").dir / "settings.json"
    file.write_text(
        json.dumps(json.loads(file.read_text()) | {"env": "planted.py:Env", "env_id": name})
    )
    with pytest.raises(sg.InputError, match="--env"):
        sg.eval("out")
    assert not Path("imported").exists()


def test_a_policy_acts_the_same_in_a_new_process():
    seen = [[1000 + offset, 5.1] for offset in (-1, -0.1, 0.1, 1)]
    run = sg.train(
        envs.scaled, f"{QUICK},lr=0.02", steps=3000, env_args={"centre": 1000}, out="out"
    )
    script = f"import steadygrad as sg; print(sg.load('out').probabilities({seen}).tolist())"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert json.loads(printed) == run.policy.probabilities(seen).tolist()
    assert run.policy.act([seen[0], seen[-1]], greedy=True).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("observation", "message"),
    [([0, 0, 0], r"shape \(3,\)"), ([0, 0, np.nan, 0], "NaN"), (([0] * 4, {}), "does not fit")],
)
def test_act_names_what_is_wrong_with_an_observation(observation, message):
    with pytest.raises(sg.InputError, match=message):
        sg.train("CartPole-v1", QUICK, steps=32).policy.act(observation)


def test_a_folder_with_several_runs_or_a_later_format_is_refused():
    result = sg.train("CartPole-v1", QUICK, steps=32, seeds=2, out="out")
    with pytest.raises(sg.InputError, match="holds 2 runs"):
        sg.load("out")
    file = result.runs[0].dir / "settings.json"
    file.write_text(file.read_text().replace('"format": 2', '"format": 99'))
    with pytest.raises(sg.InputError, match="Upgrade"):
        sg.load(file.parent)
