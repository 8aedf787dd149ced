"""The report outside Atari: final scores, other metrics, labels, and tables for a paper."""

import csv
import io
import json
import sys

import numpy as np
import pytest
from scipy import stats

import dopa
from dopa.analysis import statistics
from dopa.analysis.comparison import Comparison
from dopa.analysis.tables import Estimate, Table
from tests.support.made_up_runs import write_run
from tests.support.runs import execute, read_lines

TRAINING = "train_average_return"
ENDS = {  # each run starts at 0, so the scales are 500 and 10
    ("CartPole-v1", "A"): [10, 50, 500],
    ("CartPole-v1", "B"): [50, 100, 200],
    ("Maze", "A"): [8, 9, 10],
    ("Maze", "B"): [1, 2, 3],
}


@pytest.fixture
def runs(tmp_path):
    for (game, agent), ends in ENDS.items():
        for seed, end in enumerate(ends):
            folder = tmp_path / "runs" / f"{game}{agent}{seed}"
            path = write_run(folder, [0, end], game=game, agent=agent, seed=seed) / "metrics.jsonl"
            lines = (json.dumps(line | {"loss": seed + 0.5}) + "\n" for line in read_lines(path))
            path.write_text("".join(lines))
    return tmp_path / "runs"


def test_final_scores_and_their_aggregates(runs):
    finals = Comparison(dopa.read_experiment(runs), [], None).final_scores(TRAINING)
    rows = finals.by_game().rows
    assert rows[0] == ["CartPole-v1", "A", 3, 500_000, pytest.approx((560 / 3, 0, 500))]
    assert rows[3][-1] == pytest.approx((2, 0, 2 + 4.302653 / 3**0.5))
    means = finals.interquartile_means()
    assert means["A"].value == pytest.approx((0.1 + 0.8 + 0.9 + 1) / 4)
    assert means["B"].value == pytest.approx((0.1 + 0.2 + 0.2 + 0.3) / 4)
    ((*names, (chance, low, high)),) = finals.improvements().rows
    assert names == ["A", "B", 2] and chance == pytest.approx((3.5 / 9 + 1) / 2)
    assert 0.5 <= low < chance < high <= 1


def test_the_probability_of_improvement_is_mann_and_whitneys():
    random = np.random.default_rng(0)
    first, second = ([random.integers(0, 6, n) * 1.0 for n in each] for each in ([4, 7], [5, 3]))
    shares = [
        stats.mannwhitneyu(x, y)[0] / len(x) / len(y) for x, y in zip(first, second, strict=True)
    ]
    assert statistics.improvement([*first, *second]) == pytest.approx(np.mean(shares))


def test_any_metric_and_the_settings_that_differ_can_be_read(runs):
    assert set(dopa.read_experiment(runs, metrics="loss").value) == {0.5, 1.5, 2.5}
    assert dopa.read_experiment(runs, metrics="all").metric.nunique() == 3
    with pytest.raises(dopa.DopaError, match=r"metric 'los'\. Did you mean 'loss'"):
        dopa.read_experiment(runs, metrics=["los"])
    write_run(runs / "other", [1], agent="C", DQNAgent__gamma=0.5, QNetwork__hidden_units=(4, 4))
    table = dopa.read_experiment(runs, settings=True).set_index("agent")
    assert list(table.columns[-3:]) == ["path", "DQNAgent.gamma", "QNetwork.hidden_units"]
    assert dict(table["DQNAgent.gamma"].groupby("agent").first()) == {
        "A": 0.99,
        "B": 0.99,
        "C": 0.5,
    }


def test_another_environment_is_not_another_agent(tmp_path):
    for sticky in True, False:
        changes = {"create_atari_environment__sticky_actions": sticky}
        write_run(tmp_path / f"{sticky}", [14.6], **changes)
        write_run(tmp_path / f"{sticky} gamma", [14.6], DQNAgent__gamma=0.5, **changes)
    table = dopa.read_experiment(tmp_path)
    assert set(table.agent) == {"DQNAgent (gamma=0.5)", "DQNAgent (gamma=0.99)"}
    assert set(table.game) == {"Pong (sticky_actions=False)", "Pong (sticky_actions=True)"}
    scores = Comparison(table, [], None).standings(TRAINING).scores
    assert np.concatenate(scores["DQNAgent (gamma=0.5)"]) == pytest.approx([1, 1])


def test_text_stays_text_in_every_kind_of_table():
    text = "=A1|\\input{x}_50%\n<b>"
    table = Table(["Agent", "Mean"], [[text, Estimate(-1.5, -2.25, np.nan)]])
    assert list(csv.reader(io.StringIO(table.to_csv()))) == [
        ["Agent", "Mean", "Mean low", "Mean high"],
        ["'=A1|\\input{x}_50% <b>", "-1.5", "-2.25", ""],
    ]
    assert r"=A1\textbar{}\textbackslash{}input\{x\}\_50\% \textless{}b" in table.to_latex()
    assert r"| =A1\|\\input{x}\_50% \<b\> | -1.50 (" in table.to_markdown()
    assert "&lt;b&gt;" in table.to_html()


@pytest.mark.parametrize(
    ("labels", "message"), [([("C", "D")], "'C', which no run has"), ([("A", "B")], "pool them")]
)
def test_a_label_that_misses_or_pools_is_refused(runs, labels, message):
    with pytest.raises(dopa.DopaError, match=message):
        Comparison(dopa.read_experiment(runs), [], None, labels)


def test_the_command_writes_a_metrics_figures_and_tables(runs, tmp_path):
    flags = "--metric", "loss", "--format", "pdf", "--format=svg", "--label", "A", "Ours $1"
    result = execute([sys.executable, "-m", "dopa.report", runs, *flags], cwd=tmp_path)
    assert result.returncode == 0, result.stdout
    folder = tmp_path / "report"
    assert r"Maze & Ours \$1 & 3 & 500,000 & 1.50 (0.50 to 2.50)" in (
        (folder / "loss_final.tex").read_text()
    )
    assert b"Type3" not in (pdf := (folder / "curves_maze_loss.pdf").read_bytes())
    assert pdf.startswith(b"%PDF") and "<svg" in (folder / "loss_iqm.svg").read_text()
