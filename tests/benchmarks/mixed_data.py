"""Records the two datasets of mixed quality in baselines_data/demonstrations/.

About a quarter of the steps are a shipped policy's, and the others a poor player's. Both act at
random in three steps of ten.
"""

import numpy as np

import dopa
from dopa import files

NOISE = 0.3
POOR_PLAYERS = {
    "pendulum": lambda seen: np.float32([-2 * np.sign(seen[1])]),  # pushes up, and never swings
    "cartpole": lambda seen: int(seen[2] > 0),  # follows the pole's angle, and not its speed
}
# Episodes, their most steps, and one in how many is good.
SIZES = {"pendulum": (100, 200, 4), "cartpole": (400, 200, 12)}


class MixedPlayer:
    def __init__(self, expert, poor, action_space, period):
        self._expert, self._poor, self._space = expert, poor, action_space
        self._period, self._episodes = period, 0

    def reset(self, seed):
        self._episodes += 1
        self._expert.reset(seed)
        self._space.seed(seed)

    def act(self, observation, action_mask):
        if self._space.np_random.random() < NOISE:
            return self._space.sample()
        is_poor = self._episodes % self._period
        return self._poor(observation) if is_poor else self._expert.act(observation)


if __name__ == "__main__":
    for name, poor in POOR_PLAYERS.items():
        expert = dopa.load_policy(f"dopa:{name}")
        env = expert.create_environment()
        path = files.shipped("baselines_data") / "demonstrations" / f"{name}_mixed.npz"
        path.unlink(missing_ok=True)
        episodes, steps, period = SIZES[name]
        player = MixedPlayer(expert, poor, env.action_space, period)
        returns = dopa.record_episodes(path, env, player, episodes=episodes, max_steps=steps)
        good = np.mean(returns[period - 1 :: period])
        print(f"{name}: mean return {np.mean(returns):.0f}, and {good:.0f} in the good episodes")
