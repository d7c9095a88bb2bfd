from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadygrad.analysis import csv_columns
from steadygrad.analysis.log_names import name_files
from steadygrad.analysis.user_logs import read_logs
from steadygrad.errors import InputError
from steadygrad.runs.history import Budget

MONITOR = '#{"t_start": %s, "env_id": "CartPole-v1"}\nr,l,t\n'


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "log.csv"

    def write_and_read(text):
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_logs([path])[0]

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        "step,return\n500,-1.5\n2000,1234.25\n",
        "\ufeff STEP , Episode Return \r\n500, -1.5\r\n\r\n,\r\n2000, 1234.25",
        "step,return\r500,-1.5\r2000,1234.25\r",
        "sep=;\nStep;Return\n500;-1,5\n2.000;1.234,25\n",
        'step,return\n500,"-1,5"\n2000,"1234,25"\n',
        'step,return\n500,−1.5\n"2,000","1,234.25"\n',
        "step\treturn\n500\t-1,5\n2\u00a0000\t1\u00a0234,25\n",
        "Episode return log\n\n,step,Return (raw)\n,2000,1234.25\n,500,-1.5\nTotal,2500,1232.75\n",
        "# step return\n5.0e+02  -1.5e+00\n2.0e+03  1.23425e+03\n",
        "step,return,loss\n500,-1.5,\n600,,0.1\n# resumed\nstep,return,loss\n2000,1234.25,\n",
        "variant,seed,step,return\nPPO,0,500,-1.5\nppo ,0,2000,1234.25\n",
        "Wall time,Step,Value\n1.7e9,500,-1.5\n1.8e9,2000,1234.25\n",
        MONITOR % 0 + "-1.5,500,0.1\n1234.25,1500,0.2\n",
    ],
)
def test_every_form_gives_the_same_history(read, text):
    (history,) = read(text)
    assert history.returns.tolist() == [-1.5, 1234.25]
    assert history.steps.tolist() == [500, 2000]
    assert (history.budget, history.final_return) == (Budget(2000, "steps"), 1234.25)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("step,loss\n1,2\n", "no header with a return column"),
        ("step,return\n", "no returns"),
        ("step,return,Return\n1,2,3\n", "line 1: more than one column"),
        ("step;return\n1;5\n2;1.234\n", "line 3: the return '1.234' could be 1.234 or 1234"),
        ("step;return\n1;1.5\n2;2,5\n", "line 3: the return '2,5' is not a number"),
        ("step,return\n1,2\n2,3,5\n", "line 3: the header has 2 cells"),
        ("step,return\n1,2\n2", "line 3: the header has 2 cells"),
        ('step,return,note\n1,2,"open\n2,3,x\n', "line 2: .* quote"),
        ("step,return\n1.5,2\n", "line 2: the step '1.5' is not a count"),
        ("r,l,t\n#DIV/0!,1,1\n", "line 2: the return '#DIV/0!'"),
        ("episode,return\n1,2\n2,3\n1,4\n", "line 4: episode 1 is also on line 2"),
        ("seed,step,return\n0,1,2\n,2,3\n", "line 3: the seed is empty"),
        ("step,return\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_name_and_the_cause(read, text, message):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        read(text)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_LINES"])
def test_a_file_over_a_limit_is_refused(read, monkeypatch, limit):
    monkeypatch.setattr(csv_columns, limit, 10)
    with pytest.raises(InputError, match="over the limit"):
        read("step,return\n" + "1,2\n" * 10)


ROWS = [f"{v},{s},{e},{e * (9 + s)},{s + e / 8}" for v in "ab" for s in (0, 1) for e in (1, 2, 3)]


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(rows=st.permutations(ROWS), separator=st.sampled_from(",;\t| "))
def test_row_order_and_separator_change_nothing(read, rows, separator):
    histories = read("\n".join(["algo,seed,episode,step,reward", *rows]).replace(",", separator))
    assert {(h.label, h.seed): h.returns.tolist() for h in histories} == {
        (v, s): [s + e / 8 for e in (1, 2, 3)] for v in "ab" for s in (0, 1)
    }
    assert {h.budget for h in histories} == {Budget(3, "episodes")}


def test_episodes_from_zero_and_steps_that_are_lengths(read):
    (history,) = read("episode,steps,reward\n0,30,1\n1,10,2\n2,20,3\n")
    assert (history.episodes.tolist(), history.steps.tolist()) == ([1, 2, 3], [30, 40, 60])


def test_close_ends_share_a_budget_and_a_short_seed_is_unfinished(read):
    histories = read("variant,seed,step,return\na,0,1000,1\na,1,400,1\nb,0,980,1\nc,0,500,1\n")
    assert [h.budget.amount for h in histories] == [1000, 1000, 1000, 500]
    assert [h.status for h in histories] == ["finished", "unfinished", "finished", "finished"]


def test_numbered_monitors_are_one_run_in_clock_order(tmp_path):
    (tmp_path / "0.monitor.csv").write_text(MONITOR % 100 + "1,10,1\n3,30,9\n")
    (tmp_path / "1.monitor.csv").write_text(MONITOR % 105 + "2,20,0.5\n")
    (history,), notes = read_logs(sorted(tmp_path.iterdir()), [Budget(64, "steps")])
    assert (history.returns.tolist(), history.steps.tolist()) == ([1, 2, 3], [10, 30, 60])
    assert (history.env, history.budget.amount) == ("CartPole-v1", 64)
    assert "parallel environments" in notes[0]


@pytest.mark.parametrize(
    "names",
    [
        {"ppo/seed_0/monitor.csv": ("ppo", 0), "a2c/7/monitor.csv": ("a2c", 7)},
        {"ppo/seed0.monitor.csv": ("ppo", 0), "ppo/seed5.monitor.csv": ("ppo", 5)},
        {"ppo-seed3.csv": ("ppo", 3), "a2c.csv": ("a2c", None)},
        {"run-PPO_1-tag-ep_rew_mean.csv": ("PPO", 1), "run-PPO_2-tag-ep_rew_mean.csv": ("PPO", 2)},
        {"hidden_64.csv": ("hidden_64", None), "hidden_128.csv": ("hidden_128", None)},
        {"lr_0.1.csv": ("lr_0.1", None), "lr_0.2.csv": ("lr_0.2", None)},
    ],
)
def test_file_names_give_labels_and_seeds(names):
    assert name_files(list(map(Path, names))) == list(names.values())
