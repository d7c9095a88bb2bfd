"""An environment's arguments come back the same or are asked for, and credentials stay unseen."""

import enum
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import QUICK
from toy_envs import Counter

import steadygrad as sg
from steadygrad.envs.fingerprint import Fingerprint
from steadygrad.envs.source import EnvSource
from steadygrad.runs.env_args import Withheld, decode_args, encode_args
from steadygrad.user_code.credentials import is_credential

SECRET = "hunter2-hunter2"
ATOMS = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["$", "0", "é"])
KEYS = ATOMS | st.tuples(ATOMS)
VALUES = st.recursive(
    ATOMS, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(KEYS, inner)
)


def through_json(value):
    return decode_args(json.loads(json.dumps(encode_args({"a": value}), allow_nan=False)))["a"]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(VALUES)
def test_literals_come_back_the_same(value):
    assert repr(through_json(value)) == repr(value)


@pytest.mark.parametrize("value", [np.eye(2, dtype="f"), np.int8(3), Path("a/b"), {1, 2}], ids=repr)
def test_so_do_arrays_paths_and_sets(value):
    assert repr(through_json(value)) == repr(value)


@pytest.mark.parametrize(
    "value", [len, [object()], np.ones(10**5), np.complex64(1), enum.IntEnum("Mode", "a").a]
)
def test_anything_else_is_withheld(value):
    assert isinstance(through_json(value), Withheld)


class Priced(Counter):
    def __init__(self, prices=None, scale=None, **ignored):
        super().__init__(length=1)
        self.pay = (scale or float)((prices or {}).get((1, 2), 0))

    def step(self, action):
        return self.count, self.pay, True, False, {}


def test_eval_scores_the_same_task_or_asks_by_name():
    args = {"prices": {(1, 2): 7}, "scale": lambda price: 2 * price}
    run = sg.train(Priced, QUICK, steps=32, env_args=args)
    with pytest.raises(sg.InputError, match="value of scale"):
        sg.eval(run, env=Priced)
    assert sg.eval(run, env=Priced, env_args={"scale": args["scale"]}).mean == run.score == 14
    assert sg.eval(run, env=partial(Priced, scale=abs)).mean == 7


def test_titles_and_json_name_the_arguments():
    run = sg.train("CartPole-v1", QUICK, steps=32, env_args={"max_episode_steps": 9})
    scored = sg.eval(run, env_args={"max_episode_steps": 5}, episodes=1)
    assert "CartPole-v1 (max_episode_steps=5)" in str(scored)
    assert scored.to_json()["env_args"] == {"max_episode_steps": 5}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "abc") for name in ("api_key", "apiKey", "HF_TOKEN", "db_password", "auth")),
        ("pin", 1234),
        ("login", ("me", "abc")),
        ("options", {"headers": {"Authorization": "abc"}}),
        ("headers", [("X-Api-Key", "abc")]),
        ("database", "postgres://me:abc@db/prices"),
        ("feed", "https://example.com/prices?access_token=abc"),
        ("account", "9f8a7b6c5d4e3f2a1b0c9d8e7f6a5b4c"),
    ],
)
def test_what_is_a_credential(name, value):
    assert is_credential(name, value)


@pytest.mark.parametrize(
    ("name", "value"),
    [("max_tokens", 5), ("has_key", True), ("map_name", "8x8"), ("file", "data/prices_2024.csv")],
)
def test_what_is_not(name, value):
    assert not is_credential(name, value)


def assert_unseen(*results):
    assert SECRET not in "".join(f"{result}{result.to_json()}" for result in results)
    files = [path for path in Path().rglob("*") if path.is_file()]
    assert files and not [path for path in files if SECRET.encode() in path.read_bytes()]


def test_a_credential_is_never_written_or_shown():
    pytest.importorskip("optuna")
    options = {"steps": 32, "seeds": 1, "env_args": {"server": {"token": SECRET}}, "workers": 0}
    tuned = sg.tune(Priced, QUICK, trials=1, fresh_seeds=2, **options)
    run = tuned.confirmation.runs[0]
    with pytest.raises(sg.InputError, match="value of server"):
        sg.eval(run, env=Priced)
    assert_unseen(tuned, sg.eval(run, env=Priced, env_args=options["env_args"]), sg.report(run))


def test_a_finished_run_is_not_taken_for_one_with_another_hidden_argument():
    def inputs(**args):
        return Fingerprint("CartPole-v1", EnvSource.parse("CartPole-v1", args)).finish(())

    assert inputs(column="a") is None and inputs(obs_key="a") is not None


def test_a_credential_is_hidden_when_the_environment_quotes_it():
    class Refused(Priced):
        def step(self, action):
            raise PermissionError(f"{SECRET} has expired")

    for env in (Refused, lambda api_key: int(api_key)):
        with pytest.raises((sg.InputError, sg.RunError), match="<hidden>") as caught:
            sg.train(env, QUICK, env_args={"api_key": SECRET}, workers=0)
        assert SECRET not in str(caught.value)
    assert_unseen(sg.check(Refused, env_args={"api_key": SECRET}))
