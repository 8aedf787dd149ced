import os
import pty
import re
import shutil
import subprocess
import sys
import time
import zipfile

import pytest

from tests.support.resume_cases import PONG
from tests.support.runs import ROOT, environment, execute, small, toy, train_command

# Imports all of dopa and trains. Its dependencies keep POSIX, since they know that this is Linux.
NOT_POSIX = """
import builtins, importlib, os, pkgutil, runpy, signal, types

def lacking(module, names):
    stand_in = types.ModuleType(module.__name__)
    vars(stand_in).update({k: v for k, v in vars(module).items() if k not in names.split()})
    return stand_in

WINDOWS = {
    "os": lacking(os, "fork killpg getuid setsid sched_getaffinity sched_setaffinity O_DIRECTORY"),
    "signal": lacking(signal, "SIGKILL SIGUSR1 SIGHUP SIGALRM alarm pthread_sigmask"),
}

def importing(name, globals=None, *rest, real=builtins.__import__, **more):
    if str((globals or {}).get("__package__")).startswith("dopa"):
        assert name not in ("fcntl", "grp", "pty", "pwd", "resource", "termios", "ray"), name
        if name in WINDOWS:
            return WINDOWS[name]
    return real(name, globals, *rest, **more)

builtins.__import__ = importing
import dopa
for module in pkgutil.walk_packages(dopa.__path__, "dopa."):
    importlib.import_module(module.name)
runpy.run_module("dopa.train", run_name="__main__")
"""


@pytest.mark.parametrize("command", ["train", "evaluate", "record", "report", "sweep", "doctor"])
def test_help_imports_nothing_heavy(command):
    result = execute([sys.executable, "-X", "importtime", "-m", f"dopa.{command}", "--help"])
    assert f"usage: python -m dopa.{command}" in result.stdout
    assert not re.search(r"\| +(jax|numpy|gymnasium)$", result.stdout, re.MULTILINE)


@pytest.mark.exhaustive
def test_training_imports_nothing_for_video_plots_reports_or_dopamines_files(tmp_path):
    launcher = "-X", "importtime", "-m", "dopa.train"
    result = execute(train_command(tmp_path, *small("dqn", PONG), launcher=launcher))
    assert "Finished" in result.stdout and (tmp_path / "curve.png").exists()
    imported = set(re.findall(r"(?m)^import time:.*\| +(\w+)", result.stdout))
    others = {"av", "cv2", "google_crc32c", "matplotlib", "pandas", "pygame", "ray"}
    assert "orbax" in imported and not imported & others


def test_a_mistake_prints_a_few_lines_and_leaves_nothing(tmp_path):
    result = execute(train_command(tmp_path / "run", *small(), "DQNAgent.gamma=1.5"))
    assert result.returncode == 1
    assert result.stdout.splitlines()[1:] == [
        "Error: DQNAgent.gamma must be a number from 0 to 1, or a schedule such as "
        "@optax.linear_schedule(), not 1.5."
    ]
    assert not (tmp_path / "run").exists()


def test_an_error_in_the_users_code_keeps_its_traceback(tmp_path):
    result = execute(train_command(tmp_path, *small("dqn", toy("Faulty", fault="own error"))))
    assert result.returncode == 1
    assert re.search(
        r'(?s)Traceback.*environments\.py", line \d+, in step.*ZeroDivisionError', result.stdout
    )


@pytest.mark.exhaustive
def test_a_terminal_gets_a_bar_and_a_curve(tmp_path):
    screen, terminal = pty.openpty()
    command = train_command(tmp_path / "[red]run", *small(), "Runner.training_steps = 1500")
    started = time.monotonic()
    process = subprocess.Popen(
        command, stdout=terminal, env=environment(TERM="xterm", COLUMNS="100")
    )
    os.close(terminal)
    output = b""
    with (
        pytest.raises(OSError),
        os.fdopen(screen, "rb", buffering=0) as reader,
    ):  # raised at the end
        while True:
            output += reader.read(4096)
    assert process.wait() == 0
    text = output.decode()
    bars = set(re.findall(r"[\d,]+/3,000 \| [\d,-]+ steps/s \| return \S+ \| [\d:-]+ left", text))
    assert 1 <= len(bars) <= (time.monotonic() - started) / 0.5
    assert "Evaluation return by iteration" in text
    assert "[red]run" in text


def test_the_wheel_holds_everything_and_trains_elsewhere_without_posix(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT,
        source,
        ignore=shutil.ignore_patterns(
            ".*", "runs", "build", "*.egg-info", "__pycache__", "tests", "site"
        ),
    )
    build = execute(
        [sys.executable, "-c", "import setuptools.build_meta as b; b.build_wheel('..')"], source
    )
    assert build.returncode == 0, build.stdout
    zipfile.ZipFile(next(tmp_path.glob("dopa-*.whl"))).extractall(site)
    shipped = {path.relative_to(site) for path in site.rglob("*")}
    assert {path.relative_to(source) for path in (source / "dopa").rglob("*.py")} <= shipped
    data = *source.glob("gin_configs/*"), *source.glob("baselines_data/**/*.*")
    assert {"dopa" / path.relative_to(source) for path in data} <= shipped
    assert any(path.name == "LICENSE" for path in shipped)

    (tmp_path / "mine.gin").write_text("include 'dqn_acrobot.gin'\nRunner.training_steps = 8")
    (tmp_path / "not_posix.py").write_text(NOT_POSIX)
    bindings = "Runner.num_iterations=1", "Runner.evaluation_steps=0", "Runner.device=cpu"
    command = train_command("run", *bindings, launcher=["not_posix.py"])
    result = execute(
        [*command, "--gin_files=mine.gin", "--gin_bindings=SPARE=1"], tmp_path, PYTHONPATH=str(site)
    )
    assert "Finished" in result.stdout, result.stdout
    locate = [sys.executable, "-c", "from dopa.config.sources import SHIPPED; print(SHIPPED)"]
    assert execute(locate, tmp_path, PYTHONPATH=str(site)).stdout.strip() == str(
        site / "dopa" / "gin_configs"
    )
