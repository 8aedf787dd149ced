"""What is compared: each case's settings, and the experience that both sides learn from.

The peers' interpreters import this too, so it needs nothing but NumPy.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

UPDATES = 3  # for PPO and A2C, rollouts
GAMMA = 0.9
BATCH_SIZE = 16
NUM_ACTIONS, ACTION_SIZE = 3, 2
SCREEN, VECTOR = (12, 12), (5,)
LAB_SCREEN, JUMPS = (24, 24), 3  # the last feature map has 9 positions
HIDDEN = (10, 10)
DROPOUT = 0.2
COSINES = 8  # in the embedding of a fraction
# Adam ignores a gradient's scale where that is far above eps, and so would hide a wrong factor.
ADAM_EPS = 1e-2
ADAM_B2 = 63 / 64  # exact in float32, where 1 - 0.999 is off by one part in 80,000
LEARNING_RATE = 1e-2
TARGET_UPDATE_PERIOD = 2  # so the last update meets a new target network
NUM_ENVS, ROLLOUT_STEPS = 2, 8


@dataclasses.dataclass(frozen=True)
class Case:
    peer: str
    agent: str  # dopa's class
    settings: dict[str, Any]  # its arguments, which the peer's script translates
    continuous: bool = False
    adjustment: str | None = None  # docs/references.md explains each

    @property
    def on_policy(self) -> bool:
        return self.peer == "sb3"

    @property
    def has_screens(self) -> bool:
        """Dopamine has most of its value networks only for Atari, so those are compared."""
        return self.peer == "dopamine" and not self.continuous


_ATOMS = {"num_atoms": 11, "vmin": -2.0, "vmax": 3.0}
_PRIORITIZED = {"update_horizon": 3, "replay_scheme": "prioritized"}
_QUANTILES = {"num_atoms": 7, "kappa": 0.5}
_FRACTIONS = {"num_tau_samples": 5, "num_tau_prime_samples": 6, "num_quantile_samples": 4}
_SAC = {"target_smoothing_coefficient": 0.1, "reward_scale_factor": 0.5, "target_entropy": -1.0}
_TQC = {
    "num_atoms": 5,
    "dropped_atoms": 2,
    "target_smoothing_coefficient": 0.1,
    "initial_temperature": 0.5,
}
_CROSSQ = {"policy_delay": 2, "initial_temperature": 0.5}  # the actor steps twice, and rests once
_TD3 = {"target_smoothing_coefficient": 0.1, "target_noise": 0.6, "target_noise_clip": 0.5}
_DROQ = _CROSSQ | {"target_smoothing_coefficient": 0.1, "actor_follows": "minimum"}
_A2C = {"lambda_": 1.0, "vf_coefficient": 0.6, "entropy_coefficient": 0.05}
_PPO = _A2C | {"lambda_": 0.8, "num_epochs": 2, "batch_size": 8, "epsilon": 0.02}
_SPR = _ATOMS | {"jumps": JUMPS, "spr_weight": 2.0}
_EXPERTS = {"num_experts": 4, "width": 10}  # 3 slots each, so top-1 routing drops tokens

CASES = {
    "dqn": Case("dopamine", "DQNAgent", {"loss_type": "mse"}),
    "dqn_huber": Case("dopamine", "DQNAgent", {"loss_type": "huber", "update_horizon": 2}),
    "c51": Case("dopamine", "C51Agent", _ATOMS),
    "rainbow": Case("dopamine", "RainbowAgent", _ATOMS | _PRIORITIZED),
    "full_rainbow": Case("dopamine", "FullRainbowAgent", _ATOMS | _PRIORITIZED),
    "quantile": Case("dopamine", "QuantileAgent", _QUANTILES),
    "quantile_prioritized": Case(
        "dopamine", "QuantileAgent", _QUANTILES | _PRIORITIZED, adjustment="unweighted"
    ),
    "iqn": Case("dopamine", "ImplicitQuantileAgent", _FRACTIONS | {"kappa": 0.5}),
    "iqn_double": Case(
        "dopamine", "ImplicitQuantileAgent", _FRACTIONS | {"double_dqn": True, "update_horizon": 3}
    ),
    "sac": Case("dopamine", "SACAgent", _SAC, continuous=True),
    "spr": Case("dopamine_labs", "SPRAgent", _SPR),
    "soft_experts": Case("dopamine_labs", "ExpertsNetwork", _EXPERTS | {"routing": "soft"}),
    "top_1_experts": Case("dopamine_labs", "ExpertsNetwork", _EXPERTS | {"routing": "top_1"}),
    "tqc": Case("sbx", "TQCAgent", _TQC, continuous=True),
    "crossq": Case("sbx", "CrossQAgent", _CROSSQ, continuous=True),
    "crossq_renorm": Case("sbx", "CrossQAgent", _CROSSQ, continuous=True, adjustment="no_floor"),
    "droq": Case("sbx", "DroQAgent", _DROQ | {"updates_per_period": 1}, continuous=True),
    "td3": Case("sb3_td3", "TD3Agent", _TD3 | {"policy_delay": 2}, continuous=True),
    "ppo": Case("sb3", "PPOAgent", _PPO),
    "ppo_box": Case("sb3", "PPOAgent", _PPO, continuous=True),
    "a2c": Case("sb3", "A2CAgent", _A2C),
    "a2c_box": Case("sb3", "A2CAgent", _A2C, continuous=True),
}


def renorm_warmup(case: Case) -> int:
    """Updates of plain batch normalisation, before renormalisation starts."""
    return 1 if case.adjustment == "no_floor" else UPDATES


class Stream(NamedTuple):
    """One environment's timesteps. As in dopa, an episode's final observation is one of them."""

    observation: np.ndarray
    reward: np.ndarray  # received on arriving
    is_terminal: np.ndarray
    is_last: np.ndarray
    action: np.ndarray  # for replay; PPO and A2C choose their own


def stream(case: Case, env: int = 0) -> Stream:
    """Three episodes that end, by a terminal and a time limit in turn, and the start of a fourth.

    One ends inside each rollout, which gives all of dopa's rollouts the same length.
    """
    random = np.random.RandomState(env)  # unlike a Generator's, its numbers never change
    lengths = np.array([(5, 9, 7, 4), (3, 8, 9, 5)][env])
    count, ends = (lengths + 1).sum(), np.cumsum(lengths + 1)[:-1] - 1
    if case.has_screens:
        observation = random.randint(0, 256, (count, *SCREEN)).astype(np.uint8)
    else:
        observation = random.normal(size=(count, *VECTOR)).astype(np.float32)
    if case.continuous:
        action = random.uniform(-1, 1, (count, ACTION_SIZE)).astype(np.float32)
    else:
        action = random.randint(0, NUM_ACTIONS, count).astype(np.int32)
    reward, time = random.normal(size=count).astype(np.float32), np.arange(count)
    return Stream(observation, reward, np.isin(time, ends[env::2]), np.isin(time, ends), action)


class LabBatch(NamedTuple):
    """Sequences of JUMPS + 1 timesteps. The reward and the terminal are the first step's."""

    observation: np.ndarray
    action: np.ndarray
    is_valid: np.ndarray
    reward: np.ndarray
    is_terminal: np.ndarray
    weight: np.ndarray


def lab_batch() -> LabBatch:
    random, shape = np.random.RandomState(0), (BATCH_SIZE, JUMPS + 1)
    steps_left = 1 + np.arange(BATCH_SIZE) % JUMPS
    return LabBatch(
        random.randint(0, 256, (*shape, *LAB_SCREEN)).astype(np.uint8),
        random.randint(0, NUM_ACTIONS, shape).astype(np.int32),
        np.arange(JUMPS + 1) <= steps_left[:, None],
        random.normal(size=BATCH_SIZE).astype(np.float32),
        steps_left == 1,
        random.uniform(0.2, 1, BATCH_SIZE).astype(np.float32),
    )


def stored_count(stream: Stream) -> int:
    """The timesteps that are in the replay before the first update: those of whole episodes."""
    return int(np.flatnonzero(stream.is_last)[-1]) + 1
