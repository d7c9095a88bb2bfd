from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadygrad.errors import InputError
from steadygrad.reports.logs import csv_columns
from steadygrad.reports.logs.histories import read_logs
from steadygrad.reports.logs.names import name_files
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
        ("step,value\n1,2\n", "'step,value'. Name yours with --column return=NAME"),
        ("step,train_return,eval/return\n1,2,3\n", "could be 'train_return' or 'eval/return'"),
        ("episode,reward,score\n1,2,3\n", "could be 'reward' or 'score'"),
        ("step,tag,value\n1,loss,3\n", "holds TensorBoard's 'loss'"),
        ("step,return,return\n1,2,3\n", "line 1: more than one column"),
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
        {"ppo/ppo_s0/progress.txt": ("ppo", 0), "sac/sac_s10/progress.txt": ("sac", 10)},
        {"ppo/0/220101-120000/test_reward.csv": ("ppo", 0), "a2c/seed_1/log.csv": ("a2c", 1)},
        {
            "PPO_Toy-v0_29116_00000_0_lr=0.1,seed=7_2023-03-08_12-00-00/progress.csv": (
                "PPO_Toy-v0_lr=0.1",
                7,
            ),
            "PPO_Toy-v0_29116_00001_1_2023-03-08_12-00-05/progress.csv": ("PPO_Toy-v0", 1),
        },
        {"ppo-seed3.csv": ("ppo", 3), "a2c.csv": ("a2c", None)},
        {"run-PPO_1-tag-ep_rew_mean.csv": ("PPO", 1), "run-PPO_2-tag-ep_rew_mean.csv": ("PPO", 2)},
        {"hidden_64.csv": ("hidden_64", None), "hidden_128.csv": ("hidden_128", None)},
        {"lr_0.1.csv": ("lr_0.1", None), "lr_0.2.csv": ("lr_0.2", None)},
    ],
)
def test_file_names_give_labels_and_seeds(names):
    assert name_files(list(map(Path, names))) == list(names.values())


@pytest.fixture
def read_files(tmp_path):
    def write_and_read(files, budgets=(), **chosen):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return read_logs([tmp_path / name for name in files], budgets, chosen)

    return write_and_read


def listed(counts):
    return None if counts is None else counts.tolist()


def by_name(histories):
    return {(h.label, h.seed): h.returns.tolist() for h in histories}


@pytest.mark.parametrize(
    ("text", "episodes"),
    [
        ("update,frames,value,return_mean\n1,100,0.25,1\n2,200,0.25,2\n", None),
        ("step,reward,episode_return\n100,0.1,1\n200,0.1,2\n", None),
        ("step,return,length\n100,1,20\n200,2,25\n", None),
        ("step,return,length\n100,1,100\n200,2,100\n", [1, 2]),
        (
            "episode_reward_max,episode_reward_mean,episodes_total,timesteps_total,"
            "sampler_results/episode_reward_mean,hist_stats/episode_reward\n"
            'nan,nan,0,50,nan,[]\n9,1,4,100,1,"[1, 9]"\n9,2,4,200,2,[9]\nnan,nan,4,210,nan,[]\n',
            [4, 4],
        ),
        (
            "env_runners/episode_return_mean,evaluation/env_runners/episode_return_mean,"
            "env_runners/num_episodes_lifetime,num_env_steps_sampled_lifetime\n"
            "1,7,3.0,100.0\n2,7,9.0,200.0\n",
            [3, 9],
        ),
        ("Epoch\tAverageEpRet\tEpLen\tTotalEnvInteracts\n0\t1\t9.5\t100\n1\t2\t9.5\t200\n", None),
        ("AverageEpRet\tAverageTestEpRet\tTotalEnvInteracts\n7\t1\t100\n7\t2\t200\n", None),
        ("env_step,rew,time\n100,1,0.5\n200,2,0.9\n", None),
        (
            "time/total_timesteps,eval/mean_reward,rollout/ep_rew_mean\n100,,1\n150,7,\n200,,2\n",
            None,
        ),
        ("step,tag,value\n100,loss,7\n100,train/return,1\n200,train/return,2\n", None),
        (",_step,global_step,charts/episodic_return\n0,0,100,1\n1,1,150,\n2,2,200,2\n", None),
    ],
)
def test_other_libraries_give_their_return_and_only_the_episodes_they_count(read, text, episodes):
    (history,) = read(text)
    assert (history.returns.tolist(), history.steps.tolist()) == ([1, 2], [100, 200])
    assert (listed(history.episodes), history.status) == (episodes, "finished")


def download(value):
    return f"Wall time,Step,Value\n1.7e9,100,{value}\n"


def test_only_the_tag_of_the_return_is_read(read_files):
    tags = {"rollout_ep_rew_mean": 1, "rollout_ep_len_mean": 2, "train_value_loss": 3}
    files = {f"run-ppo-tag-{tag}.csv": download(value) for tag, value in tags.items()}
    histories, notes = read_files(files)
    assert by_name(histories) == {("ppo", 0): [1]} and "value_loss" in notes[0]

    files["run-ppo-tag-eval_mean_reward.csv"] = download(4)
    with pytest.raises(InputError, match="'rollout_ep_rew_mean' or 'eval_mean_reward'"):
        read_files(files)
    assert by_name(read_files(files, **{"return": "eval/mean_reward"})[0]) == {("ppo", 0): [4]}
    for name in ("run-ppo-tag-time_fps.csv", "value_loss.csv"):
        with pytest.raises(InputError, match="and not the return"):
            read_files({name: download(3)})
        assert read_files({name: download(3)}, **{"return": "Value"})[0][0].returns == [3]


def wandb_export(axis):
    runs, ends = ("ppo-seed1", "ppo-seed2", "a2c"), ("", "__MIN", "__MAX")
    header = ",".join(f'"{run} - episode_return{end}"' for run in runs for end in ends)
    return {"wandb_export.csv": f'"{axis}",{header}\n10,1,0,9,,,,5,0,9\n20,2,0,9,4,0,9,6,0,9\n'}


@pytest.mark.parametrize(
    ("axis", "chosen", "unit"),
    [
        ("global_step", {}, "steps"),
        ("episode", {}, "episodes"),
        ("Step", {}, "logged steps"),
        ("Step", {"step": "Step"}, "steps"),
    ],
)
def test_a_wandb_export_has_a_column_for_each_run(read_files, axis, chosen, unit):
    histories, _ = read_files(wandb_export(axis), **chosen)
    assert by_name(histories) == {("ppo", 1): [1, 2], ("ppo", 2): [4], ("a2c", 0): [5, 6]}
    assert {h.budget for h in histories} == {Budget(20, unit)}
    assert {h.steps_used for h in histories} == {20 if unit == "steps" else None}
    assert [h.final_return for h in histories] == [2, 4, 6]


def test_tianshous_merged_file_gives_its_seeds_and_not_their_mean(read_files):
    text = "env_step,rew,rew:shaded,rew:seed_3/test_rew.csv,rew:seed_5/test_rew.csv\n9,2,1,1,3\n"
    histories, _ = read_files({"ppo/test_rew_2seeds.csv": text})
    assert by_name(histories) == {("ppo", 3): [1], ("ppo", 5): [3]}


@pytest.mark.parametrize(
    "name", ["{}.monitor.csv", "env_{}.monitor.csv", "ppo-rank{}.monitor.csv", "env{}/monitor.csv"]
)
def test_appended_monitors_keep_resumed_training_last(read_files, name):
    rows = "1,10,1\n3,10,9\n5,10,2\n", "2,10,2\n4,10,10\n6,10,3\n", ""
    (history,), notes = read_files({name.format(n): MONITOR % 0 + r for n, r in enumerate(rows)})
    assert (history.returns.tolist(), history.steps_used) == ([1, 2, 3, 4, 5, 6], 60)
    assert "Left out" in notes[0]


@pytest.mark.parametrize(
    "header", ['#{"t_start": 1, "env_id": null}\nr,l,t,return,step,episode,seed,name\n', ""]
)
def test_a_monitors_other_columns_mean_nothing(read_files, header):
    (history,), _ = read_files({"monitor.csv": header + "1,10,1,7,3,5,0,a\n2,20,2,7,3,5,1,b\n"})
    assert (history.returns.tolist(), history.steps.tolist()) == ([1, 2], [10, 30])


@pytest.mark.parametrize("end", [300, 890, 950])
@pytest.mark.parametrize("own_seed", ["", "b,1,200,1\n", "b,1,1000,1\n"])
def test_a_log_that_ends_in_nan_has_diverged_within_the_others_budget(read, end, own_seed):
    histories = read(f"variant,seed,step,return\nb,0,100,1\nb,0,{end},nan\na,0,1000,1\n{own_seed}")
    assert {h.budget for h in histories} == {Budget(1000, "steps")}
    assert [h.status for h in histories[:2]] == ["diverged", "finished"]


def test_a_diverged_log_takes_the_budget_of_its_own_environment_or_of_run_folders(read_files):
    text = "env,variant,step,return\nx,a,1000,1\ny,a,600,1\nx,b,500,nan\nz,b,1500,inf\n"
    histories, _ = read_files({"log.csv": text}, [Budget(4000, "steps")])
    assert [h.budget.amount for h in histories] == [1000, 600, 1000, 4000]
