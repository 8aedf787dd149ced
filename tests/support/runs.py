"""Starting small runs, in this process or another, and reading what they left."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import dopa
from dopa.checkpoint.policy_folder import read_policy
from dopa.runner.assembly import Assembly
from dopa.runner.experiment import Experiment
from dopa.runner.seed_run import SeedRun
from dopa.runtime.compiler import Compiler
from dopa.runtime.profiler import Profiler
from tests.support.agents import AGENTS

ROOT = Path(__file__).parents[2]
SHORT = ["Runner.num_iterations = 2", "Runner.training_steps = 60", "Runner.evaluation_steps = 10"]


def gym(name):
    return [
        "Runner.create_environment_fn = @create_gym_environment",
        f"create_gym_environment.environment_name = {name!r}",
    ]


def toy(name, **settings):
    return [
        "import tests.support.environments",
        f"Runner.create_environment_fn = @{name}",
        *(f"{name}.{key} = {value!r}" for key, value in settings.items()),
    ]


def small(agent="dqn", environment=None):
    """Bindings for a run of a second or so."""
    case = AGENTS[agent]
    environment = environment or gym("CartPole-v1" if case.discrete else "Pendulum-v1")
    return [*SHORT, *case.bindings, *environment, "Runner.max_steps_per_episode = 25"]


def train(folder, *bindings, **runner_arguments):
    dopa.configure(gin_bindings=bindings)
    dopa.Runner(folder, **runner_arguments).run_experiment()
    return folder


@contextlib.contextmanager
def assembled(*bindings, **runner_arguments):
    """The parts of a run, for looking inside while it trains."""
    dopa.configure(gin_bindings=bindings)
    runner = dopa.Runner("unused", **runner_arguments)
    with runner._bindings.active(), contextlib.ExitStack() as cleanup:
        settings = runner._settings
        compiler = Compiler(jax.devices()[: settings.num_devices], settings.compute_dtype)
        assembly = Assembly(settings, runner._bindings, compiler, cleanup)
        assembly.bindings = runner._bindings
        yield assembly


def create_experiment(assembly):
    return assembly.create_experiments(False, print, Profiler())[0]


def train_until(condition, folder, *bindings, **runner_arguments):
    """Presses Ctrl-C at the first timestep after which `condition(experiment)` holds."""
    advance, pressed = Experiment.advance, []

    def advance_and_watch(experiment, *arguments):
        line = advance(experiment, *arguments)
        if not pressed and condition(experiment):
            pressed.append(True)
            signal.raise_signal(signal.SIGINT)
        return line

    Experiment.advance = advance_and_watch
    try:
        train(folder, *bindings, **runner_arguments)
    except KeyboardInterrupt:
        return folder
    finally:
        Experiment.advance = advance
    raise AssertionError("The run finished before the condition held.")


def train_and_copy(condition, folder, copy, *bindings):
    """Trains to the end, and leaves in `copy` the run as it was when `condition` first held."""
    advance = SeedRun.advance

    def advance_and_watch(run):
        line = advance(run)
        if not copy.exists() and condition(run.experiment):
            run.save()
            shutil.copytree(folder, copy)
        return line

    with mock.patch.object(SeedRun, "advance", advance_and_watch):
        train(folder, *bindings)
    assert copy.exists()


def at_step(steps):
    return lambda experiment: experiment.training.steps >= steps


def train_command(folder, *bindings, launcher=("-m", "dopa.train")):
    flags = [f"--base_dir={folder}", *(f"--gin_bindings={each}" for each in bindings)]
    return [sys.executable, *launcher, *flags]


def python_path(*folders):
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")]))


def environment(**variables):
    return os.environ | {"PYTHONPATH": python_path(ROOT)} | variables


def execute(command, cwd=None, **variables):
    """Runs to the end. `stdout` holds both streams."""
    return subprocess.run(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=cwd,
        env=environment(**variables),
        timeout=600,
    )


def start(command):
    """Returns once the run's loop is about to begin."""
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment()
    )
    for line in process.stdout:
        if ", seed " in line:
            break
    return process


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def results(folder):
    """All of a run that must not depend on the clock."""
    metrics = read_lines(folder / "metrics.jsonl")
    return {
        "weights": {
            name: np.asarray(x).tobytes() for name, x in read_policy(folder).weights.items()
        },
        "episodes": (folder / "episodes.jsonl").read_text(),
        "metrics": [record | {"train_steps_per_second": None} for record in metrics],
    }


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".dopa.lock")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}
