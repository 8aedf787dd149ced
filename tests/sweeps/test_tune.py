import signal
import statistics
import sys

import gin
import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

import dopa
from dopa import tune
from dopa.sweeps import local
from tests.support.ray_cluster import Cluster, Watched, wait_until
from tests.support.runs import contents, execute, read_lines, small


@gin.configurable
class Scored(dopa.Callback):
    """A score that rises with the iteration and the seed, and is best where x is 3."""

    def __init__(self, x=0, word=""):
        self._x = x

    def on_iteration(self, run, metrics):
        run.log({"cost": (self._x - 3) ** 2 - metrics["iteration"] / 100 - run.seed})


BINDINGS = [
    f"import {__name__}",
    *small("ppo"),
    *("Runner.num_iterations = 4", "Runner.training_steps = 32", "Runner.evaluation_steps = 0"),
    "Runner.callbacks = [@Scored()]",
]
COST = "--metric=cost", "--better=lower"


def flags(folder, *others):
    return [f"--base_dir={folder}", *map(str, others), "--gin_bindings", *BINDINGS]


def trials_in(folder):
    storage = JournalStorage(JournalFileBackend(str(folder / "study.jsonl")))
    return optuna.load_study(
        study_name=optuna.get_all_study_names(storage)[-1], storage=storage
    ).trials


@pytest.fixture
def tune_here(monkeypatch):
    """Trials run in this process, which saves starting JAX for each."""

    def run(jobs, *_):
        for job in jobs:
            try:
                yield job, job.train()
            except dopa.DopaError as error:
                yield job, error.message

    def main(*arguments):
        monkeypatch.setattr(sys, "argv", ["tune", "--gpus_per_run=0", *flags(*arguments)])
        tune.main()

    monkeypatch.setattr(local, "run", run)
    monkeypatch.setattr(signal, "signal", lambda *_: signal.SIG_DFL)
    return main


def test_a_study_prunes_resumes_and_writes_its_best(tmp_path, tune_here, monkeypatch, capsys):
    search = "--uniform", "Scored.x", 0, 10, "--choice", "Scored.word", r"'a\\b'", "c", *COST
    search += "--seeds_per_trial=2", "--prune_after=0.5"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Scored, "on_end", lambda *_: signal.default_int_handler(2, None))
        tune_here(tmp_path, *search)
    (first,) = trials_in(tmp_path)
    with (tmp_path / "study.jsonl").open("ab") as journal:
        journal.write(b'{"torn')
    for count in 2, 6:
        tune_here(tmp_path, *search, f"--trials={count}")
    trials = trials_in(tmp_path)
    assert trials[0].params == first.params and len({x.params["Scored.x"] for x in trials}) == 6
    complete = []
    for trial in trials:
        cost = (trial.params["Scored.x"] - 3) ** 2 - 100.5
        is_behind = len(complete) >= 3 and cost > statistics.median(complete)
        lines = read_lines(tmp_path / f"trial_{trial.number}" / "seed_101" / "metrics.jsonl")
        assert (trial.state.name, len(lines)) == (("PRUNED", 2) if is_behind else ("COMPLETE", 4))
        assert trial.value == pytest.approx(cost - (len(lines) - 1) / 100)
        complete += [] if is_behind else [cost]
    assert len(complete) < 6

    best = min(trials, key=lambda trial: trial.value)
    dopa.configure(tmp_path / "best.gin")
    assert gin.query_parameter("Scored.x") == best.params["Scored.x"]
    assert gin.query_parameter("Scored.word") == {"c": "c"}.get(best.params["Scored.word"], "a\\b")
    assert gin.query_parameter("Runner.training_steps") == 32
    assert "seed" not in (tmp_path / "best.gin").read_text()
    before = contents(tmp_path / "trial_5")
    tune_here(tmp_path, *search, "--trials=6")
    assert "of which 6 had ended" in capsys.readouterr().out
    with pytest.raises(dopa.DopaError, match="has other settings"):
        tune_here(tmp_path, *search, "--first_seed=0")
    assert contents(tmp_path / "trial_5") == before


def test_mistakes_that_only_a_run_shows_end_the_study_and_spoil_no_other(
    tmp_path, tune_here, capsys
):
    with pytest.raises(dopa.DopaError, match="The first 3 trials failed"):
        tune_here(tmp_path, "--uniform", "DQNAgent.gamma", 0, 1)
    assert "Nothing in the run uses DQNAgent.gamma" in capsys.readouterr().out
    with pytest.raises(dopa.DopaError, match="No trial is complete"):
        tune_here(tmp_path, "--integers", "Scored.x", 0, 9, "--metric=cots", "--trials=1")
    assert "Did you mean 'cost'?" in capsys.readouterr().out
    tune_here(tmp_path, "--integers", "Scored.x", 0, 9, "--trials=1")
    assert "The best is trial_4, with train_average_return" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ([], "nothing to tune"),
        (["--uniform", "PPOAgent.gama", 0, 1], "Did you mean 'gamma'"),
        (["--uniform", "PPOAgent.gamma", 1, 0], "the lower first"),
        (["--uniform", "PPOAgent.gamma", 0, "nan"], "two numbers"),
        (["--log_uniform", "PPOAgent.gamma", 0, 1], "two positive numbers"),
        (["--integers", "Runner.num_envs", 1, 2.5], "two whole numbers"),
        (["--uniform", "Runner.num_envs", 1, 8], "must be a whole number"),
        (["--uniform", "PPOAgent.gamma", 0.9, 1.5], "gamma must be"),
        (["--choice", "Runner.num_envs", 1, 0], "num_envs must be"),
        (["--choice", "Scored.x=1,2"], "spaces between"),
        (["--choice", "Scored.x", 1, "--integers", "Scored.x", 1, 2], "twice"),
        (["--integers", "Runner.seed", 1, 2], "no setting to tune"),
    ],
)
def test_mistakes_show_before_any_run(tmp_path, tune_here, search, message):
    with pytest.raises(dopa.DopaError, match=message):
        tune_here(tmp_path, *search)
    assert not any(tmp_path.iterdir())


def command(folder, *others):
    search = "--uniform", "Scored.x", 0, 10, "--trials=3", *COST
    return [sys.executable, "-m", "dopa.tune", *flags(folder, *search, *others)]


@pytest.mark.exhaustive
def test_a_killed_study_goes_on_with_its_trials(tmp_path):
    with Watched(command(tmp_path)) as first:
        wait_until((tmp_path / "trial_2" / "run.json").exists)
        family = first.family()
    wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in family))
    drawn = [trial.params for trial in trials_in(tmp_path)]
    assert (result := execute(command(tmp_path))).returncode == 0, result.stdout
    assert [(x.params, x.state.name) for x in trials_in(tmp_path)] == [
        (x, "COMPLETE") for x in drawn
    ]


@pytest.mark.exhaustive
def test_a_study_runs_on_a_cluster(tmp_path, server):
    with Cluster(server, 1, 1) as cluster:
        result = execute(command(tmp_path, f"--ray_address={cluster.address}"), **cluster.variables)
    assert result.returncode == 0 and "on 2 node(s)" in result.stdout, result.stdout
    assert [trial.state.name for trial in trials_in(tmp_path)] == ["COMPLETE"] * 3
