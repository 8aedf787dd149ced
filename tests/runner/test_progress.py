import types

import pytest

from dopa.metrics import console
from dopa.runner import progress
from dopa.runner.time_left import TimeLeft
from dopa.trainers.pace import Pace
from dopa.trainers.settings import RunnerSettings
from tests.support.runs import assembled, create_experiment, small


def test_compiling_is_left_out_of_the_speed(monkeypatch, capsys):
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
        "Training 204/1,000 | 20 steps/s | return - | - left",
    ]


@pytest.mark.parametrize("update_period", [4, 2000])
def test_the_time_left_is_right_from_the_first_updates_on(update_period):
    """A step takes 1 ms to play and 4 to learn from, after a warm-up. Programs compile once."""
    settings = RunnerSettings(num_iterations=3, training_steps=20_000, evaluation_steps=30_000)
    training = types.SimpleNamespace(steps=0, updates=0, policy=(), seconds_per_acting_step=1e-3)
    training.count_updates, tally = lambda: training.updates, types.SimpleNamespace(iteration=0)
    experiment = types.SimpleNamespace(
        training=training, tally=tally, evaluation=True, recent_lengths=[100]
    )
    time_left, now, due_at, estimates = TimeLeft(experiment, settings), 20.0, 0.0, {}

    def take(seconds):
        nonlocal now, due_at
        if (now := now + seconds) >= due_at:
            estimates[now], due_at = time_left.estimate(now, 60_000 - training.steps), now + 0.5

    for iteration in range(3):
        for _ in range(20_000):
            training.steps += 1
            learns = training.steps > 10_000 and training.steps % update_period == 0
            training.updates += learns
            take(1e-3 + learns * update_period * 4e-3)
        for call in range(300):
            if call == 299:
                tally.iteration, training.updates = iteration + 1, 0
            time_left.count_evaluation(seconds := 0.1 + 5 * (iteration == call == 0))
            take(seconds)
    shown = {at: left for at, left in estimates.items() if left is not None}
    assert 30 < min(shown) < 32 + 2 * update_period * 5e-3
    assert all(left == pytest.approx(now - at, rel=0.03, abs=0.6) for at, left in shown.items())


def test_a_pace_leaves_out_what_compiled():
    pace = Pace()
    assert pace.seconds_per_step is None
    for seconds in 30, 1, 1, 1:
        pace.count(4, seconds)
    assert pace.seconds_per_step == 0.25
