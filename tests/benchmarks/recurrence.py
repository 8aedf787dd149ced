"""Times training on MiniGrid with and without a memory, taking turns in one process."""

import argparse
import contextlib
import time

from dopa.runtime.compiler import tune_process
from tests.benchmarks.workers import compare
from tests.support.runs import assembled, create_experiment

AGENTS = {"PPOAgent": [], "A2CAgent": ["Runner.create_agent_fn = @A2CAgent"]}
COMMON = "include 'ppo_minigrid.gin'", "A2CAgent.encoder = @SymbolGridEncoder"


def timer(cleanup, *bindings):
    assembly = cleanup.enter_context(assembled(*COMMON, "Runner.evaluation_steps = 0", *bindings))
    training = create_experiment(assembly).training

    def speed(seconds):
        started, first_step = time.perf_counter(), training.steps
        while time.perf_counter() - started < seconds or not training.is_between_rollouts:
            training.advance()
        return (training.steps - first_step) / (time.perf_counter() - started)

    speed(0.01)  # compiles, while its own bindings are in force
    return speed


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.recurrence", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4)
    flags = parser.parse_args()
    tune_process()
    for agent, bindings in AGENTS.items():
        with contextlib.ExitStack() as cleanup:
            timers = {"feed-forward": timer(cleanup, *bindings)}
            for layer in "GRU", "LSTM":
                timers[layer] = timer(cleanup, *bindings, f"{agent}.recurrent = @{layer}")
            compare(agent, timers, flags)


if __name__ == "__main__":
    main()
