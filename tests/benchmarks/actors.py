"""Runs with actors on a local Ray: how they scale, and whether their memory stays flat."""

import argparse
import contextlib
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.runs import environment, read_lines, train_command

SHARED = [
    "import tests.support.slow",
    "Runner.create_environment_fn = @Sleeper",
    "Runner.evaluation_steps = 0",
    "Runner.num_iterations = 10_000",
]
LAYOUTS = {
    "apex": [
        "Runner.create_agent_fn = @DQNAgent",
        "DQNAgent.replay_scheme = 'prioritized'",
        "DQNAgent.min_replay_history = 100",
        "ReplayBuffer.max_capacity = 4_000",
        "QNetwork.hidden_units = [32]",
    ],
    "impala": [
        "Runner.create_agent_fn = @ImpalaAgent",
        "ImpalaAgent.update_period = 20",
        "ActorCriticNetwork.hidden_units = [32]",
    ],
}
SLOW_LEARNERS = {
    "apex": [
        "DQNAgent.optimizer = @slow_sgd()",
        "DQNAgent.update_period = 20",
        "ApeX.num_shards=2",
    ],
    "impala": ["ImpalaAgent.optimizer = @slow_sgd()"],
}


@contextlib.contextmanager
def running(layout, *bindings):
    """The process, and a function that reads its metrics so far."""
    with tempfile.TemporaryDirectory() as folder:
        command = train_command(folder, *SHARED, *LAYOUTS[layout], *bindings)
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment())

        def metrics():
            if process.poll() is not None:
                sys.exit(f"The {layout} run failed.")
            path = Path(folder, "metrics.jsonl")
            return read_lines(path) if path.exists() else []

        try:
            yield psutil.Process(process.pid), metrics
        finally:
            process.send_signal(signal.SIGTERM)
            process.wait()


def steps_per_second(layout, actors):
    """Over three iterations of about 8 seconds, after three in which the actors start."""
    bindings = f"Runner.num_actors = {actors}", f"Runner.training_steps = {800 * actors}"
    more = ["ApeX.updates_per_fetch = 8"] * (layout == "apex")
    with running(layout, *bindings, *more, "Sleeper.seconds = 0.01") as (_, metrics):
        while len(records := metrics()) < 6:
            time.sleep(1)
    return statistics.harmonic_mean(each["train_steps_per_second"] for each in records[3:6])


def scaling(flags):
    print("| Layout | 1 actor | 8 actors | Ratio |\n|---|---|---|---|")
    for layout in flags.layouts:
        one, eight = (steps_per_second(layout, actors) for actors in (1, 8))
        print(f"| {layout} | {one:.0f} | {eight:.0f} | {eight / one:.1f} |", flush=True)


def megabytes(process):
    """The heaps of it and all that it started, and what they use of the object store."""
    total = 0
    for each in process, *process.children(recursive=True):
        with contextlib.suppress(OSError):
            text = Path(f"/proc/{each.pid}/smaps_rollup").read_text()
            total += sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", text)))
    return total / 1e3


def memory(flags):
    bindings = ["Runner.num_actors = 2", "Runner.training_steps = 500", "Sleeper.shape = (7056,)"]
    bindings += ["slow_sgd.seconds = 0.2", "Checkpointer.interval_seconds = 60"]
    with contextlib.ExitStack() as cleanup:
        runs = {
            layout: cleanup.enter_context(running(layout, *bindings, *SLOW_LEARNERS[layout]))
            for layout in flags.layouts
        }
        print("| Minute | " + " | ".join(f"{layout}: MB | steps" for layout in runs) + " |")
        for minute in range(1, flags.minutes + 1):
            time.sleep(60)
            cells = [
                f"{megabytes(process):.0f} | {(metrics() or [{'env_steps': 0}])[-1]['env_steps']}"
                for process, metrics in runs.values()
            ]
            print(f"| {minute} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.actors", description=__doc__)
    parser.add_argument("measure", choices=["scaling", "memory"])
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--minutes", type=int, default=22, help="of the memory run")
    flags = parser.parse_args()
    {"scaling": scaling, "memory": memory}[flags.measure](flags)


if __name__ == "__main__":
    main()
