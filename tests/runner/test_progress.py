import types

from dopa.metrics import console
from dopa.runner import progress
from dopa.trainers.settings import RunnerSettings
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


def test_the_time_left_counts_down_through_an_evaluation(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    left = []
    screen = types.SimpleNamespace(
        show_progress=lambda *_, **shown: left.append(shown["seconds_left"])
    )
    with assembled(*small("ppo")) as assembly:
        experiment = create_experiment(assembly)
        settings = RunnerSettings(num_iterations=3, training_steps=100)
        meter = progress.ProgressMeter(experiment, settings, screen)
        meter.refresh()
        # Each iteration trains for 10 seconds, and evaluates for 8 but the second, which takes 12.
        for iteration, steps, is_evaluating, seconds in [
            (0, 100, False, 10),
            *[(0, 100, True, 4)] * 2,
            (1, 200, False, 10),
            *[(1, 200, True, 4)] * 3,
            (2, 300, False, 10),
            (2, 300, True, 4),
        ]:
            clock.now += seconds
            experiment.tally.iteration = iteration
            monkeypatch.setattr(type(experiment.training), "steps", steps, raising=False)
            monkeypatch.setattr(type(experiment), "is_evaluating", is_evaluating)
            meter.refresh()
    assert left[1:] == [20, None, None, 26, 22, 18, 18, 10, 6]
