import types

from dopa.metrics import console
from dopa.runner import progress
from dopa.runner.settings import RunnerSettings
from tests.support.runs import assembled, create_experiment, small


def test_compiling_is_left_out_of_the_speed_and_the_time_left(monkeypatch, capsys):
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    for module in console, progress:
        monkeypatch.setattr(module, "time", clock)
    with assembled(*small("ppo")) as assembly:
        experiment = create_experiment(assembly)
        settings = RunnerSettings(num_iterations=1, training_steps=1000)
        meter = progress.ProgressMeter(experiment, settings, console.Console())
        for seconds, steps in (100, 4), (10, 204):
            clock.now += seconds
            monkeypatch.setattr(type(experiment.training), "steps", steps, raising=False)
            meter.refresh()
    assert capsys.readouterr().out.splitlines() == [
        "Training 4/1,000 | - steps/s | return - | - left",
        "Training 204/1,000 | 20 steps/s | return - | 0:00:40 left",
    ]
