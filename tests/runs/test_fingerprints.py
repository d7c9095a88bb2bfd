"""The hashes of the user's code and data follow a change, and nothing else."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest

from steadygrad.user_code.fingerprints import fingerprints
from steadygrad.user_code.loading import is_users


class Frame:
    """A table in the manner of pandas."""

    def __init__(self, **columns):
        self.columns = columns

    def __array__(self, dtype=None, copy=None):
        return np.array(list(self.columns.values()))

    def __getattr__(self, name):
        return self.columns[name]


CHANGES = {
    "beside a credential": lambda n: {"a": {"api_key": "abc", "reward": n}},
    "after a large variable": lambda n: {"large": [0] * 100_001, "a": [n]},
    "a table's values": lambda n: {"a": Frame(price=[n])},
    "a table's column names": lambda n: {"a": Frame(**{f"price{n}": [1]})},
    "under jit": lambda n: {"a": jax.jit(lambda: n)},
    "under a cache": lambda n: {"a": cache(lambda: n)},
    "a property": lambda n: {"a": property(lambda _: n)},
}


@pytest.mark.parametrize("make", CHANGES.values(), ids=CHANGES)
def test_a_change_is_noticed(make):
    assert fingerprints(make(1)) == fingerprints(make(1)) != fingerprints(make(2))


def test_a_renewed_credential_is_no_change():
    def roots(secret):
        return {"env_args.token": secret, "a": [Frame(server={"password": secret})]}

    assert fingerprints(roots("abc")) == fingerprints(roots("xyz"))


def test_a_file_that_is_called_like_an_attribute_is_not_an_input():
    roots = {"a": [lambda x: np.log(x), Frame(log=[1])]}
    before = fingerprints(roots)
    Path("log").write_text("what the command printed")
    assert fingerprints(roots) == before


def test_a_package_is_not_the_users_code_wherever_it_is_installed():
    assert not is_users("/opt/modules/site-packages/pandas/core/frame.py")
    assert not is_users(os.__file__)
    assert is_users(f"{sys.base_prefix}/src/app/env.py")


def test_another_process_finds_no_change():
    program = """
import numpy as np
from steadygrad.runs.env_args import encode_args
from steadygrad.user_code.fingerprints import fingerprints

args = {"names": frozenset("abcdef"), "records": np.array([("é" * 9, 1)], "O,i")}
args |= {"counts": dict.fromkeys(args["names"], 0), "rng": np.random.default_rng()}
print(fingerprints(args), encode_args(args)["names"])
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second
