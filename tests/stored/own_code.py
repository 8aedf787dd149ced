"""A user's own code, which the stored runs name in their config.gin. It must not change."""

from pathlib import Path

import gin
import gymnasium
import numpy as np


@gin.configurable
class StoredTableAgent:
    """Q-learning for Dopamine's Runner, with its table in a file and a count in the bundle."""

    def __init__(self, spec):
        self.q, self.steps = np.zeros((spec.observation_space.n, spec.num_actions)), 0

    def begin_episode(self, observation):
        self.steps += not self.eval_mode
        explores = not self.eval_mode and self.steps % 7 == 0
        self.last = observation, self.steps % 4 if explores else self.q[observation].argmax()
        return self.last[1]

    def step(self, reward, observation):
        if not self.eval_mode:
            self.q[self.last] = reward + self.q[observation].max()
        return self.begin_episode(observation)

    def end_episode(self, reward):
        pass

    def bundle_and_checkpoint(self, checkpoint_dir, iteration_number):
        np.save(Path(checkpoint_dir, "q.npy"), self.q)
        return {"steps": self.steps}

    def unbundle(self, checkpoint_dir, iteration_number, bundle):
        self.q, self.steps = np.load(Path(checkpoint_dir, "q.npy")), bundle["steps"]
        return True


@gin.configurable
def stored_vector_environment():
    return gymnasium.make_vec("CartPole-v1", 2, vectorization_mode="sync")
