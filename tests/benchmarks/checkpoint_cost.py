"""Measures what a checkpoint of dqn.gin costs with a full replay of real Pong frames (Linux).

One process fills the replay. Another resumes that run, and saves after every 75,000 further steps.
To save time, updates are rare, and the frames are 20,000 of random play, shown over and over. Each
chunk of about 1,200 frames is compressed alone, so it gains nothing from that.
"""

import argparse
import contextlib
import io
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gin
import gymnasium
import jax

import dopa.registry
from dopa.runner.saving import Saver
from dopa.runner.seed_run import SeedRun

NEW_STEPS = 75_000
RECORDED_FRAMES = 20_000
CHECKPOINTS = 3  # as many as are kept


@gin.configurable
class RandomlyActingDQN(dopa.DQNAgent):
    def act(self, policy, memory, step, key, *, training):
        return jax.random.randint(key, step.reward.shape, 0, self.spec.num_actions), memory, ()


@gin.configurable
class RecordedPong(gymnasium.Env):
    def __init__(self):
        pong, self.steps, self.position = dopa.create_atari_environment("Pong"), [], 0
        self.observation_space, self.action_space = pong.observation_space, pong.action_space
        self.metadata = pong.metadata
        pong.action_space.seed(0)
        self.first_frame, _ = pong.reset(seed=0)
        while len(self.steps) < RECORDED_FRAMES:
            self.steps.append(pong.step(pong.action_space.sample()))
            if self.steps[-1][2]:
                pong.reset()

    def reset(self, *, seed=None, options=None):
        return self.first_frame, {}

    def step(self, action):
        self.position += 1
        return self.steps[(self.position - 1) % RECORDED_FRAMES]

    def get_state(self):
        return self.position

    def set_state(self, position):
        self.position = position


def run(folder, capacity, further_iterations):
    bindings = [
        f"ReplayBuffer.max_capacity = {capacity}",
        f"Runner.training_steps = {NEW_STEPS}",
        f"Runner.num_iterations = {capacity // NEW_STEPS + 1 + further_iterations}",
        "Runner.evaluation_steps = 0",
        "Runner.create_agent_fn = @RandomlyActingDQN",
        "Runner.create_environment_fn = @RecordedPong",
        "DQNAgent.update_period = 1000",
        "Checkpointer.interval_seconds = 1e9",
    ]
    dopa.configure("dqn.gin", bindings)
    with contextlib.redirect_stdout(io.StringIO()):
        dopa.Runner(folder).run_experiment()


def memory(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measured(method, records):
    def call(*arguments):
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, started = memory("VmRSS"), time.perf_counter()
        result = method(*arguments)
        records.append((time.perf_counter() - started, memory("VmHWM") / before - 1))
        return result

    return call


def measure(folder, capacity):
    saves, restores, restore, advance = [], [], Saver.restore, SeedRun.advance

    def restore_once_allocated(saver, checkpoint):
        saver._experiment.training.state.agent.replay.ring.rows.observation.block_until_ready()
        return measured(restore, restores)(saver, checkpoint)

    def save_after_each_iteration(run):
        if line := advance(run):
            run.saver.due_at = 0
        return line

    Saver.save, Saver.restore = measured(Saver.save, saves), restore_once_allocated
    SeedRun.advance = save_after_each_iteration
    done = len((folder / "metrics.jsonl").read_text().splitlines()) - (capacity // NEW_STEPS + 1)
    run(folder, capacity, done + CHECKPOINTS)
    size = sum(path.stat().st_size for path in (folder / "checkpoints").rglob("*"))
    print(json.dumps({"saves": saves, "restore": restores[0], "bytes": size}))


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.benchmarks.checkpoint_cost", description=__doc__
    )
    parser.add_argument("--capacities", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--base_dir", type=Path, help="keeps the filled runs for next time")
    parser.add_argument("--stage", choices=["fill", "measure"], help="only this, in this process")
    flags = parser.parse_args()
    if flags.stage:
        for capacity in flags.capacities:
            folder = flags.base_dir / str(capacity)
            run(folder, capacity, 0) if flags.stage == "fill" else measure(folder, capacity)
        return
    print("| Frames | Pauses (s) | Memory, saving | Restore (s) | Memory, restoring | On disk |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for capacity in flags.capacities:
            command = [sys.executable, "-m", __spec__.name, f"--capacities={capacity}"]
            command.append(f"--base_dir={flags.base_dir or scratch}")
            subprocess.run([*command, "--stage=fill"], check=True)
            result = json.loads(subprocess.check_output([*command, "--stage=measure"]))
            pauses, growths = zip(*result["saves"], strict=True)
            print(
                f"| {capacity:,} | {', '.join(f'{pause:.2f}' for pause in pauses)} | "
                f"+{max(growths):.1%} | {result['restore'][0]:.1f} | +{result['restore'][1]:.1%} | "
                f"{result['bytes'] / 1e9:.2f} GB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
