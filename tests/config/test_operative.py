import dopa
from dopa.config.operative import OperativeConfig
from tests.support.runs import read_lines, results, small, toy, train


def test_training_from_config_gin_repeats_the_run(tmp_path):
    bindings = [
        *small("dqn", toy("Counter")),
        "RATE = 0.01",
        "DQNAgent.optimizer = @fast/optax.adam()",
        "fast/optax.adam.learning_rate = %RATE",
        "eval/Counter.length = 5",
    ]
    first = train(tmp_path / "first", *bindings, seed=3)
    lengths = {(line["phase"], line["length"]) for line in read_lines(first / "episodes.jsonl")}
    assert lengths == {("train", 3), ("eval", 5)}
    dopa.configure(first / "config.gin")
    dopa.Runner(tmp_path / "second").run_experiment()
    assert results(tmp_path / "second") == results(first)
    assert (tmp_path / "second" / "config.gin").read_text() == (first / "config.gin").read_text()
    assert "eval/Counter.reward" not in (first / "config.gin").read_text()  # it would resist edits


def test_bindings_that_nothing_used_are_reported_before_training(tmp_path, capsys):
    unused = ["SACAgent.gamma = 0.9", "typo/DQNAgent.gamma = 0.9", "SPARE = 1", "Runner.seed = 1"]
    train(tmp_path, *small(), *unused, seed=2)
    before_training = capsys.readouterr().out.split("Iteration")[0]
    reported = [line.split()[0] for line in before_training.splitlines() if line.startswith("    ")]
    assert sorted(reported) == sorted(line.split()[0] for line in unused)
    assert before_training.count("an argument of Runner replaces it") == 1


def test_only_real_changes_count():
    earlier = OperativeConfig(
        {"dopa.A.x": "1", "dopa.A.y": "[1]", "dopa.A.w": "@B"}, {"dopa.A.z": "2"}, []
    )
    now = OperativeConfig(
        {"dopa.A.z": "3", "dopa.A.y": "(1,)"}, {"dopa.A.x": "1.0", "dopa.A.new": "0"}, []
    )
    assert now.changes_since(earlier) == {"A.w": ("@B", "(not set)"), "A.z": ("2", "3")}
