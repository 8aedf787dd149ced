"""Writes an archive of stopped runs here, with what the code that wrote them went on to do.

`version_N` holds two runs in a new format version. `kinds_VERSION` holds a run of each kind, as
a release wrote it. An archive that exists is never written again. `kinds_0.1.0` came from:

    mkdir release && git archive 8b74ce1 | tar -x -C release
    cp tests/stored/*.py release/tests/stored/
    cd release && python -m tests.stored.make kinds_0.1.0
"""

import contextlib
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import dopa
from tests.stored import observe
from tests.support.players import Script
from tests.support.runs import ROOT, at_step, gym, small, train, train_and_copy, train_until

SHARED = ["Runner.num_envs = 2", "Runner.reward_transforms = [@NormalizeRewards]"]
RUNS = {
    "rainbow": [
        *small("rainbow"),
        "DQNAgent.normalize_observations = True",
        "C51Agent.num_atoms=5",
    ],
    "ppo": [*small("recurrent_ppo", gym("Pendulum-v1")), "PPOAgent.stack_size = 2"],
}


def inside_a_rollout(experiment):
    return experiment.training.steps >= 90 and not experiment.training.is_between_rollouts


def inside_an_evaluation(timesteps):
    """That many timesteps into the first. A fused evaluation is over after one call."""
    seen = []

    def condition(experiment):
        seen.extend([True] * experiment.is_evaluating)
        return len(seen) == timesteps

    return condition


def kinds():
    """By name: the moment at which the run is stopped, and its bindings.

    The moments look into the Experiment of release 0.1.0. No test imports this file.
    """
    own, two = "import tests.stored.own_code", "Runner.num_envs = 2"
    quick = "optax.adam.learning_rate = 1e-3"  # so that one update outweighs the tests' tolerance
    value = [two, quick, "DQNAgent.optimizer = @optax.adam()", "ReplayBuffer.max_capacity = 64"]
    dqn = [*small("dqn"), *value]  # its replay has wrapped around when it stops
    ppo = [*small("ppo"), two, "PPOAgent.update_period = 16"]
    es = [*small("es"), "ESAgent.normalize_observations = True", "Runner.training_steps = 150"]
    fused, prioritized = gym("phys2d/CartPole-v1"), "DQNAgent.replay_scheme = 'prioritized'"
    actors = "Runner.num_actors = 2", "Runner.training_steps = 300"
    return {
        "dqn_in_a_rollout": (inside_a_rollout, dqn),
        "dqn_in_an_evaluation": (inside_an_evaluation(4), dqn),
        "sac": (at_step(101), [*small("sac"), two]),
        "ppo": (inside_a_rollout, [*ppo, "Runner.reward_transforms = [@NormalizeRewards]"]),
        "recurrent_ppo": (inside_a_rollout, [*small("recurrent_ppo"), two, "LSTM.size = 4"]),
        "fused_pqn": (inside_an_evaluation(1), [*small("pqn", fused), two, "Runner.num_seeds = 2"]),
        "fused_dqn": (at_step(60), [*small("dqn", fused), *value]),
        "es": (at_step(200), es),
        "overlap": (inside_a_rollout, [*dqn, "Runner.overlap_updates = True"]),
        "host_replay": (inside_a_rollout, [*dqn, prioritized, "Runner.replay_memory = 'host'"]),
        "workers": (inside_a_rollout, [*dqn, "Runner.num_workers = 2"]),
        "reset_ahead": (inside_a_rollout, [*dqn, "Runner.reset_ahead = True"]),
        "backward": (
            inside_a_rollout,
            [
                *ppo,
                "Runner.curriculum = @BackwardCurriculum",
                "BackwardCurriculum.demonstration = 'demonstration.npz'",
                "BackwardCurriculum.stride = 1",
                "BackwardCurriculum.window = 2",
                "BackwardCurriculum.extra_steps = 2",
                "BackwardCurriculum.lead_in = 1",
            ],
        ),
        "self_play": (
            inside_a_rollout,
            [
                *small("dqn", ["Runner.create_environment_fn = @create_two_player_environment"]),
                *value,
                "create_two_player_environment.game = 'classic/tictactoe-v3'",
                "DQNAgent.encoder = @MLPEncoder",
                "MLPEncoder.hidden_units = [8]",
                "Runner.curriculum = @SelfPlay",
                "SelfPlay.snapshot_period = 20",
                "SelfPlay.pool_size = 3",
            ],
        ),
        "python_agent": (
            at_step(400),
            [
                own,
                *gym("CliffWalking-v1"),
                "Runner.create_agent_fn = @DopamineAdapter",
                "DopamineAdapter.agent = @StoredTableAgent",
                "Runner.num_iterations = 2",
                "Runner.training_steps = 300",
                "Runner.evaluation_steps = 10",
                "Runner.max_steps_per_episode = 25",
            ],
        ),
        "vector": (
            inside_a_rollout,
            [
                own,
                *small("dqn", ["Runner.create_environment_fn = @stored_vector_environment"]),
                *value,
            ],
        ),
        "rnd": (
            inside_a_rollout,
            [
                *dqn,
                "Runner.reward_transforms = [@RNDBonus]",
                "RNDBonus.width = 8",
                "RNDBonus.batch_size = 8",
            ],
        ),
        "apex": (at_step(400), [*dqn, *actors, prioritized, "ReplayBuffer.max_capacity = 400"]),
        "impala": (at_step(400), [*small("impala"), two, *actors]),
        "es_with_actors": (at_step(400), [*es, *actors]),
    }


def write_format_version(scratch):
    for name, bindings in RUNS.items():
        unbroken, stopped = scratch / "unbroken" / name, scratch / name
        train_and_copy(at_step(101), unbroken, stopped, *bindings, *SHARED)
        expected = observe.outcome(unbroken) | {"actions": observe.actions(stopped)}
        (stopped / "expected.json").write_text(json.dumps(expected))
        yield stopped


def write_kinds(scratch):
    env = dopa.create_gym_environment("CartPole-v1")
    dopa.record_episodes("demonstration.npz", env, Script([0, 1] * 10), max_steps=20)
    yield scratch / "demonstration.npz"
    for name, (moment, bindings) in kinds().items():
        stopped = train_until(moment, scratch / name, *bindings)
        resumed = shutil.copytree(stopped, scratch / "resumed" / name)
        observe.resume(resumed)
        pairs = zip(observe.seed_folders(stopped), observe.seed_folders(resumed), strict=True)
        expected = [expectation(*pair) for pair in pairs]
        # Actors never repeat themselves, and a vector environment starts new episodes.
        if name not in [*observe.WITH_ACTORS, "vector"]:
            unbroken = train(scratch / "unbroken" / name, *bindings)
            for folder, each in zip(observe.seed_folders(unbroken), expected, strict=True):
                assert observe.weights(folder) == each["weights"]
                assert observe.logs(folder) == each["logs"]
        (scratch / f"{name}.json").write_text(json.dumps(expected))
        yield from (stopped, scratch / f"{name}.json")


def expectation(stopped, resumed):
    expected = {"weights": observe.weights(resumed), "logs": observe.logs(resumed)}
    if expected["weights"]:
        expected["advice"] = advice = observe.advice(stopped)
        assert advice["q_values"] or len(np.unique(advice["actions"])) > 1, "it always acts alike"
    return expected


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
    return member


def main(name):
    path = Path(__file__).with_name(f"{name}.tar.xz").absolute()
    assert not path.exists(), f"{path} is never written again"
    assert Path(dopa.__file__).is_relative_to(ROOT), "another dopa than this folder's is imported"
    os.environ["PYTHONPATH"] = str(ROOT)  # for workers and actors
    write = write_kinds if name.startswith("kinds") else write_format_version
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        parts = list(write(Path(scratch)))
        with tarfile.open(path, "x:xz") as archive:
            for part in parts:
                archive.add(part, part.name, filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
