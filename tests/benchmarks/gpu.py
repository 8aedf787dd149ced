"""All that a few minutes on a GPU can tell: whether dopa is right there, and then how fast.

It checks, times the four `*_gpu.gin` configs, and trains PQN on Pong until its time is up. It
needs no network. Each result is printed and written as it comes.
"""

import argparse
import functools
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from dopa import files
from dopa.command import run_command
from dopa.diagnosis import sight
from dopa.diagnosis.trial import UPDATE_TOLERANCE, Trial, update_difference, update_trial
from dopa.errors import DopaError
from dopa.machine import cores, installation
from tests.support.runs import results

AIMS = {"dqn_gpu": 3_500, "rainbow_gpu": None, "ppo_gpu": None, "pqn_gpu": 15_000}  # steps/s
CHECKING_SHARE, TIMING_SHARE = 0.35, 0.13  # of the time, at most; the second for each config
BFLOAT16_TOLERANCE = 0.5  # its rounding turns many ReLU units on or off

# Small enough for the CPU to compute too. An iteration is one rollout.
FOUR = ["Runner.num_envs = 4", "Runner.num_workers = 0", "ReplayBuffer.max_capacity = 2_000"]
FOUR += ["Runner.training_steps = 8", "Runner.max_steps_per_episode = 7"]
WARM = {
    "DQNAgent": ["min_replay_history = 8", "update_period = 3"],
    "SACAgent": ["min_replay_history = 8"],
    "PPOAgent": ["update_period = 32", "batch_size = 16", "num_epochs = 1"],
    "PQNAgent": ["update_period = 32", "batch_size = 16", "num_epochs = 1"],
}
AGENTS = {
    "dqn_gpu.gin": "DQNAgent",
    "rainbow_gpu.gin": "DQNAgent",
    "implicit_quantile.gin": "DQNAgent",
    "sac_pendulum.gin": "SACAgent",
    "ppo_gpu.gin": "PPOAgent",
    "pqn_gpu.gin": "PQNAgent",
}


def tiny(gin_file):
    agent = AGENTS[gin_file]
    is_rollout = agent in ("PPOAgent", "PQNAgent")
    return [
        *FOUR,
        *(f"{agent}.{line}" for line in WARM[agent]),
        *["Runner.training_steps = 20"] * is_rollout,
    ]


def compare_updates(gin_file, more, variables, tolerance, folder, deadline):
    """The device's with the bindings `more`, against one without them, under `variables`."""
    agent, bindings = AGENTS[gin_file], tiny(gin_file)
    with (
        update_trial(folder / "a", gin_file, agent, [*bindings, *more], deadline) as trial,
        update_trial(folder / "b", gin_file, agent, bindings, deadline, **variables) as reference,
    ):
        difference = update_difference(trial, reference)
    return {"passed": difference <= tolerance, "difference": difference, "tolerance": tolerance}


def kill_and_resume(gin_file, folder, deadline):
    """The two runs compile apart, so that their kernels are chosen apart too."""
    bindings = [*tiny(gin_file), "Runner.num_workers = 2", "Runner.deterministic = True"]
    bindings += ["Runner.num_iterations = 8", "Runner.evaluation_steps = 4"]
    often = [*bindings, "Checkpointer.interval_seconds = 0"]
    start = functools.partial(Trial, folder / "b", gin_file, deadline=deadline)
    apart = {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    with Trial(folder / "a", gin_file, bindings, deadline, **apart) as unbroken:
        with start(often) as killed:
            while killed.is_running() and sum(x["updates"] > 0 for x in killed.iterations()) < 2:
                pass
        with start(bindings) as resumed:
            is_equal = results(resumed.finish()) == results(unbroken.finish())
    return {"passed": is_equal and "Resuming" in resumed.log.read_text(), "equal": is_equal}


def checks():
    def updates(gin_file, *more, tolerance=UPDATE_TOLERANCE, **variables):
        return functools.partial(compare_updates, gin_file, more, variables, tolerance)

    resumed = "rainbow_gpu.gin", "ppo_gpu.gin"
    return {
        **{f"{x} killed and resumed": functools.partial(kill_and_resume, x) for x in resumed},
        **{f"{x} against the CPU": updates(x, JAX_PLATFORMS="cpu") for x in AGENTS},
        "host replay against the device's": updates("dqn_gpu.gin", "Runner.replay_memory = 'host'"),
        "bfloat16 against float32": updates(
            "dqn_gpu.gin", "Runner.compute_dtype = 'bfloat16'", tolerance=BFLOAT16_TOLERANCE
        ),
    }


class Benchmark:
    def __init__(self, flags, scratch):
        self._flags, self._scratch, self._started = flags, scratch, time.monotonic()
        self.results, self.has_failed = {}, False

    def record(self, name, result):
        self.results[name] = result | {"at_seconds": round(time.monotonic() - self._started)}
        self.has_failed |= result.get("passed") is False
        print(f"{name}: {self.results[name]}", flush=True)
        files.write_atomically(self._flags.out, files.to_json(self.results))

    def attempt(self, work, deadline):
        try:
            return work(Path(tempfile.mkdtemp(dir=self._scratch)), deadline)
        except DopaError as error:
            return {"passed": False, "error": error.message}

    def run(self):
        with ThreadPoolExecutor(max(cores.usable() * 2 // 3, 1)) as pool:
            deadline = self._after(CHECKING_SHARE)
            names = {pool.submit(self.attempt, x, deadline): name for name, x in checks().items()}
            for done in as_completed(names):
                self.record(names[done], done.result())
        for config in AIMS:
            timing = functools.partial(self._time, config)
            self.record(config, self.attempt(timing, self._after(TIMING_SHARE)))
        self.record("PQN on Pong", self.attempt(self._learn, self._started + self._flags.seconds))

    def _after(self, share):
        return time.monotonic() + share * self._flags.seconds

    def _bindings(self, config, steps):
        bindings = ["Runner.evaluation_steps = 0", "DQNAgent.min_replay_history = 1_000"]
        if self._flags.small:
            bindings += [*tiny(f"{config}.gin"), "Runner.num_workers = 'auto'"]
            bindings, steps = [*bindings, "Runner.max_steps_per_episode = 100"], steps // 128
        return [*bindings, f"Runner.training_steps = {steps}", "Runner.num_iterations = 10_000"]

    def _time(self, config, folder, deadline):
        with Trial(folder / "run", f"{config}.gin", self._bindings(config, 4096), deadline) as run:
            speed = run.steps_per_second(2 if self._flags.small else 8)
        return {"steps_per_second": round(speed), "aim": AIMS[config]}

    def _learn(self, folder, deadline):
        end = min(deadline, time.monotonic() + 20) if self._flags.small else deadline
        speed = self.results["pqn_gpu"].get("steps_per_second", AIMS["pqn_gpu"])
        decay = round(speed * max(end - time.monotonic(), 0) / 10)  # the config's tenth of the run
        bindings = *self._bindings("pqn_gpu", 100_000), f"PQNAgent.epsilon_decay_period = {decay}"
        curve = {}
        with Trial(folder / "run", "pqn_gpu.gin", bindings, end + 60) as run:
            while time.monotonic() < end and run.is_running():
                for each in run.iterations()[len(curve) :]:
                    curve[each["env_steps"]] = score = each["train_average_return"]
                    self.record(f"PQN at step {each['env_steps']}", {"training_return": score})
        steps = max(curve, default=0)
        return {"passed": steps > 0, "steps": steps, "epsilon_decay_period": decay}


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu.json"), help="for the results")
    parser.add_argument("--seconds", type=float, help="in all; by default 510")
    parser.add_argument("--small", action="store_true", help="a rehearsal, with tiny runs")
    flags = parser.parse_args()
    flags.seconds = flags.seconds or (3_000 if flags.small else 510)
    flags.out.parent.mkdir(parents=True, exist_ok=True)
    if (platforms := os.environ.get("JAX_PLATFORMS")) and "cpu" not in platforms:
        os.environ["JAX_PLATFORMS"] += ",cpu"  # for the replay on the host
    with tempfile.TemporaryDirectory() as scratch:
        benchmark, seen = Benchmark(flags, scratch), sight.look()
        if not seen.is_accelerator:
            raise DopaError(seen.why_no_accelerator)
        machine = {"devices": seen.devices, "cores": cores.usable(), "rehearsal": flags.small}
        benchmark.record("machine", machine | installation.versions())
        benchmark.run()
    if benchmark.has_failed:
        sys.exit(f"Something failed. See {flags.out}")


if __name__ == "__main__":
    run_command(main)
