"""On a real cluster of two nodes, which has to be sent the user's code."""

import json
import os
import re
import signal

import numpy as np
import pytest

import dopa
from dopa.checkpoint.policy_folder import read_policy
from tests.support.agents import AGENTS
from tests.support.environments import KnownValues
from tests.support.ray_cluster import Cluster, Watched, wait_until
from tests.support.runs import read_lines, train_command

USERS_MODULE = """
import json, os, pathlib, sys

import flax.linen as nn
import gin

from tests.support.environments import KnownValues


@gin.configurable
class Table(nn.Module):
    num_actions: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.num_actions, kernel_init=nn.initializers.zeros)(x)


@gin.configurable
def signing_in(book):
    if "ray._private.worker" in sys.modules:
        node = sys.modules["ray"].get_runtime_context().get_node_id()
        hidden = [os.environ.get(name) for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES")]
        with open(book, "a") as file:
            print(json.dumps([os.getpid(), node, __file__, hidden]), file=file)
    return KnownValues()
"""
STATES = np.eye(len(KnownValues.VALUES), dtype=np.float32)
ENDLESS = [
    "import mine",
    "Runner.create_environment_fn = @signing_in",
    "Runner.num_actors = 2",
    "Runner.num_envs = 4",
    "Runner.num_iterations = 10_000",
    "Runner.training_steps = 2_000",
    "Runner.evaluation_steps = 0",
]
APEX = [
    "Runner.create_agent_fn = @DQNAgent",
    "DQNAgent.network = @Table",
    "DQNAgent.optimizer = @optax.sgd()",
    "optax.sgd.learning_rate = 0.2",
    "DQNAgent.gamma = 0.9",
    "DQNAgent.update_horizon = 2",
    "DQNAgent.replay_scheme = 'prioritized'",
    "DQNAgent.min_replay_history = 400",
    "DQNAgent.target_update_period = 40",
    "ReplayBuffer.max_capacity = 8_000",
    "ApeX.epsilon = 0.8",
    "ApeX.alpha = 1",
    "ApeX.num_shards = 2",
    "ApeX.updates_per_fetch = 20",
]


class Run(Watched):
    def __init__(self, folder, cluster, *bindings):
        self.folder, self.module, self.book = folder / "run", folder / "mine.py", folder / "book"
        self.module.write_text(USERS_MODULE)
        self.book.write_text("")
        bindings = *ENDLESS, f"signing_in.book = {str(self.book)!r}", *bindings
        command = [*train_command(self.folder, *bindings), f"--ray_address={cluster.address}"]
        super().__init__(command, folder, **cluster.variables)

    def actors(self, count):
        """Process, node, module and variables of each, once that many have started."""

        def signed_in():
            lines = dict.fromkeys(self.book.read_text().split("\n")[:-1])
            return len(lines) >= count and [json.loads(line) for line in lines]

        return wait_until(signed_in)

    def go_on(self, iterations):
        for _ in range(iterations):
            self.wait_for("Iteration")

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        assert self.finish() == 130 and "with a checkpoint written" in self.output, self.output
        return read_lines(self.folder / "metrics.jsonl")


def assert_knows_the_values(folder, monkeypatch):
    (folder / "mine.py").write_text(USERS_MODULE)
    monkeypatch.syspath_prepend(folder)
    policy = dopa.load_policy(folder / "run", allow_imports=True)
    values = policy.q_values(STATES)[:, 1:].max(-1)
    assert values.tolist() == pytest.approx(KnownValues.VALUES, abs=0.1)


@pytest.mark.exhaustive
def test_apex_outlives_an_actor_and_a_node(tmp_path, server, monkeypatch):
    with Cluster(server, 1, 1) as cluster, Run(tmp_path, cluster, *APEX) as run:
        first, second = sorted(run.actors(2), key=lambda actor: actor[1] != cluster.nodes[0])
        assert [first[1], second[1]] == cluster.nodes
        assert first[3] == second[3] == ["cpu", ""]
        run.go_on(2)
        run.module.unlink()
        os.kill(first[0], signal.SIGKILL)
        run.wait_for(f"(process {first[0]} on")
        assert run.actors(3)[2][2] != str(run.module)
        cluster.lose_last_node()
        run.wait_for(f"(process {second[0]} on", "its 1/2 of the replay")
        run.go_on(10)
        metrics = run.stop()
    assert run.output.count("its episodes in progress") == 2
    assert re.search(rf"Replay shard \d \(.* node {cluster.nodes[1]:.8}\) was lost", run.output)
    assert (metrics[-1]["lost_actors"], metrics[-1]["lost_shards"]) == (2, 1)
    updates = np.cumsum([record["updates"] for record in metrics])
    owed = np.array([(record["env_steps"] - 400) // 4 for record in metrics]) - updates
    assert owed.min() >= 0 and owed.max() <= 2 * (2 * 50 * 4 // 4) + 20
    assert_knows_the_values(tmp_path, monkeypatch)


@pytest.mark.exhaustive
def test_a_killed_learner_resumes_with_its_replay(tmp_path, server, monkeypatch):
    bindings = *APEX, "Checkpointer.interval_seconds = 1"
    with Cluster(server, 1, 1) as cluster:
        with Run(tmp_path, cluster, *bindings) as run:
            run.go_on(8)
            run.process.kill()
        # No actor finds room, so the next checkpoint can hold only what was restored.
        with Run(tmp_path, cluster, *bindings, "Runner.cpus_per_actor = 9") as run:
            run.wait_for("wait for room", "Resuming from checkpoint")
            number = int(re.search(r"from checkpoint (\d+)", run.output)[1])
            checkpoints = run.folder / "checkpoints"
            before = json.loads((checkpoints / f"ckpt.{number}" / "manifest.json").read_text())
            wait_until((checkpoints / f"sentinel_checkpoint_complete.{number + 1}").exists)
            after = json.loads((checkpoints / f"ckpt.{number + 1}" / "manifest.json").read_text())
            run.stop()
        assert after["replay"] == before["replay"] and len(after["replay"]) == 2
        with Run(tmp_path, cluster, *bindings) as run:
            run.go_on(2)
            cluster.lose_last_node()  # perhaps in the middle of a checkpoint
            run.wait_for("its 1/2 of the replay")
            run.go_on(2)
            metrics = run.stop()
        with Run(tmp_path, cluster, *bindings) as run:
            run.go_on(1)  # mostly from the restored replay, so that wrong rows would show
            metrics = run.stop()
    assert [record["iteration"] for record in metrics] == list(range(len(metrics)))
    assert metrics[-1]["loss"] < 1e-3 and metrics[-1]["lost_shards"] == 1
    assert_knows_the_values(tmp_path, monkeypatch)


@pytest.mark.exhaustive
@pytest.mark.parametrize("agent", ["impala", "es"])
def test_the_others_outlive_a_node_and_their_learner(tmp_path, server, agent):
    bindings = *AGENTS[agent].bindings, "Runner.training_steps = 300"
    with Cluster(server, 1, 1) as cluster:
        with Run(tmp_path, cluster, *bindings, "Checkpointer.interval_seconds = 0.5") as run:
            run.actors(2)
            run.go_on(10)
            cluster.lose_last_node()
            run.wait_for("Another takes its place")
            lost_at = int(re.search(r"lost at step ([\d,]+)", run.output)[1].replace(",", ""))
            wait_until(lambda: read_policy(run.folder).weights["steps"] > lost_at + 3_000)
            run.process.kill()
        with Run(tmp_path, cluster, *bindings) as run:
            run.wait_for("Resuming")
            run.go_on(2)
            metrics = run.stop()
    assert metrics[-1]["lost_actors"] == 1
    assert [record["iteration"] for record in metrics] == list(range(len(metrics)))
