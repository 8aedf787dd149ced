"""Makes fixtures/dopamine_replay by running Dopamine's own DQN. It needs Dopamine's interpreter.

Beside Dopamine's files it saves every transition that Dopamine itself would sample from them.
"""

import shutil
import tempfile
from pathlib import Path

import gin
import numpy as np
import tensorflow as tf
from dopamine.discrete_domains import atari_lib, gym_lib, run_experiment
from dopamine.tf.agents.dqn import dqn_agent

FOLDER = Path(__file__).parent / "fixtures" / "dopamine_replay"
CAPACITY, STACK = 120, 3


class Network(tf.keras.Model):
    def __init__(self, num_actions, name=None):
        super().__init__(name=name)
        self.layer = tf.keras.layers.Dense(num_actions)

    def call(self, state):
        flat = tf.reshape(tf.cast(state, tf.float32), (-1, 4 * STACK))
        return atari_lib.DQNNetworkType(self.layer(flat))


def create_agent(sess, environment, summary_writer=None):
    shape = {"observation_shape": (4, 1), "observation_dtype": tf.float64, "stack_size": STACK}
    return dqn_agent.DQNAgent(sess, 2, network=Network, gamma=0.5, tf_device="/cpu:*", **shape)


if __name__ == "__main__":
    tf.compat.v1.disable_v2_behavior()
    gin.parse_config(
        f"WrappedReplayBuffer.replay_capacity = {CAPACITY}\nWrappedReplayBuffer.batch_size = 4"
    )
    with tempfile.TemporaryDirectory() as scratch:
        runner = run_experiment.TrainRunner(
            scratch, create_agent, lambda: gym_lib.create_gym_environment("CartPole", "v1")
        )
        runner._num_iterations, runner._training_steps, runner._max_steps_per_episode = 2, 70, 18
        runner.run_experiment()
        shutil.rmtree(FOLDER, ignore_errors=True)
        FOLDER.mkdir(parents=True)
        for path in Path(scratch, "checkpoints").glob("*_ckpt.*.gz"):
            shutil.copy(path, FOLDER)
    memory = runner._agent._replay.memory
    valid = [index for index in range(CAPACITY) if memory.is_valid_transition(index)]
    names = [each.name for each in memory.get_transition_elements()]
    batch = dict(zip(names, memory.sample_transition_batch(len(valid), valid), strict=True))
    np.savez_compressed(FOLDER.parent / "dopamine_transitions.npz", **batch)
