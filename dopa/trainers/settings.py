"""What gin binds as `Runner.*`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal

from dopa.config.parameters import (
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Seed,
    configurable,
)
from dopa.envs.batch import EnvRules
from dopa.envs.text import MAX_WORDS
from dopa.errors import DopaError
from dopa.machine import cores
from dopa.runtime.counts import LONG_BITS, MOST_SHORT
from dopa.runtime.precision import ComputeDtype
from dopa.trainers.features import Feature, check_features

_MOST_STEPS = 2 ** (LONG_BITS - 1)
_MOST_SEEDS = 4096
_LOGS_OWN = {"phase", "env_steps", "return", "length", "average_return", "steps_per_second"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunnerSettings:
    """Budgets count agent steps, summed over the environments.

    Attributes:
        create_agent_fn: Any callable from an `EnvSpec` to an agent.
        create_environment_fn: Any callable that returns a new `gymnasium.Env`, `VectorEnv` or
            `FuncEnv`, a `dopa.JaxEnv`, or PettingZoo's `ParallelEnv`. Evaluation calls it in the
            gin scope `eval`.
        dataset: Logged experience to learn from, or a list of such: a recording, a run's folder,
            'minari:ID', or a folder of Dopamine's replay files. Steps then only pace the updates.
        dataset_fraction: Uses only this share of the episodes: the first of each file.
        offline_iterations: After this many, the run goes on in its environment. By default, never.
        dataset_refresh_rate: Where the dataset is larger than the replay, each step swaps this
            many of its timesteps in.
        num_seeds: Trains this many seeds from `seed` on, all at once and in one process.
        num_workers: Processes that share the environments. With 0 they step in this one; 'auto'
            spreads them over the cores, in any run that can have workers.
        num_actors: Processes on Ray that each play `num_envs` environments, while this one learns.
        cpus_per_actor: What each asks a cluster for.
        worker_timeout_seconds: How long a worker or an actor may take over one step.
        reset_ahead: A spare instance of each environment resets while the other plays.
        evaluation_steps: Episodes start until this many steps are taken; all of them are played to
            their end. 0 skips evaluation.
        evaluation_episodes: If set, each evaluation plays this many episodes instead.
        max_steps_per_episode: A time limit in addition to the environment's own.
        clip_rewards: The agent learns from rewards clipped to [-1, 1]. Scores are never clipped.
        reward_transforms: Further changes to the rewards that the agent learns from, in order.
        curriculum: Chooses how training episodes start: `@BackwardCurriculum` or `@SelfPlay`.
        use_action_mask: Keeps to the legal actions, where the environment says which they are.
        max_words: The room for each text in an observation, in words and punctuation marks.
        device: 'auto' takes an accelerator if JAX sees one; 'gpu' refuses to run without.
        num_devices: How many devices share each update's batch.
        deterministic: A GPU uses only kernels that repeat bit for bit, which can be slower.
        compute_dtype: Of the factors in matrix products and convolutions.
        replay_memory: 'auto' keeps the replay on the device if it fits, and otherwise on the host.
        overlap_updates: The environments go on during an update, with the policy from before it.
        initial_policy: A run or policy folder whose weights a new run starts from.
        initial_layers: Takes only the weights whose names match this regular expression and whose
            shapes fit. The rest start fresh.
        restore_environments: On resuming, repeats the actions of the episodes in progress. Turn it
            off where actions have real effects.
        callbacks: Each is a `dopa.Callback`, which hears of episodes, iterations and checkpoints.
        loggers: Which of dopa's own show the metrics. The JSON Lines files are always written.
        log_period: Steps between the lines of fine_metrics.jsonl, which is written only with this.
        info_keys: Numbers to log from the `info` of each episode's last step. 'is_success' and
            'success' are always logged.
    """

    create_agent_fn: Callable[..., Any] | None = None
    create_environment_fn: Callable[..., Any] | None = None
    dataset: str | tuple[str, ...] | None = None
    dataset_fraction: Fraction = 1.0
    offline_iterations: Natural | None = None
    dataset_refresh_rate: Count = 16
    seed: Seed = 0
    num_seeds: Count = 1
    num_envs: Count = 1
    num_workers: Natural | Literal["auto"] = 0
    num_actors: Natural = 0
    cpus_per_actor: NonNegative = 1.0
    worker_timeout_seconds: Positive = 120.0
    reset_ahead: bool = False
    num_iterations: Count = 200
    training_steps: Count = 250_000
    evaluation_steps: Natural = 125_000
    evaluation_episodes: Count | None = None
    max_steps_per_episode: Count | None = None
    clip_rewards: bool = False
    reward_transforms: tuple[Callable[..., Any], ...] = ()
    curriculum: Callable[..., Any] | None = None
    use_action_mask: bool = True
    max_words: Count = MAX_WORDS
    device: Literal["auto", "cpu", "gpu"] = "auto"
    num_devices: Count = 1
    deterministic: bool = False
    compute_dtype: ComputeDtype = "float32"
    replay_memory: Literal["auto", "device", "host"] = "auto"
    overlap_updates: bool = False
    initial_policy: str | None = None
    initial_layers: str | None = None
    restore_environments: bool = True
    callbacks: Any = ()
    loggers: tuple[Literal["console", "tensorboard"], ...] = ("console", "tensorboard")
    log_period: Count | None = None
    info_keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.total_steps > _MOST_STEPS:
            raise DopaError(
                f"Runner.num_iterations x Runner.training_steps is {self.total_steps:,} steps, and "
                f"a run can count up to {_MOST_STEPS:,}. Lower one of them."
            )
        if self.training_steps > MOST_SHORT:
            raise DopaError(
                f"Runner.training_steps can be {MOST_SHORT:,} at most. Lower it, and raise "
                "Runner.num_iterations."
            )
        if (self.log_period or 0) > MOST_SHORT:
            raise DopaError(f"Runner.log_period can be {MOST_SHORT:,} at most. Lower it.")
        check_features(self.features)
        if taken := set(self.info_keys) & _LOGS_OWN:
            raise DopaError(
                f"The logs already use the name {min(taken)!r}, which is in Runner.info_keys. Give "
                "it another in a wrapper of the environment."
            )
        if self.dataset in ("", ()):
            raise DopaError("Runner.dataset is empty. Name one, or bind it to None.")
        if self.offline_iterations is not None and not (
            self.dataset and self.create_environment_fn
        ):
            raise DopaError(
                "Runner.offline_iterations needs a Runner.dataset to begin with, and a "
                "Runner.create_environment_fn to go on in. Bind both, or leave it unbound."
            )
        if self.curriculum and self.dataset and self.offline_iterations is None:
            raise DopaError(
                "Runner.curriculum starts training episodes, and a run on Runner.dataset plays "
                "none. Bind Runner.offline_iterations to go on online, or leave it unbound."
            )
        if self.initial_layers is not None and self.initial_policy is None:
            raise DopaError("Runner.initial_layers needs Runner.initial_policy. Bind that too.")
        if self.num_workers != "auto" and self.num_workers > self.num_envs:
            raise DopaError(
                f"Runner.num_workers = {self.num_workers} is more than Runner.num_envs = "
                f"{self.num_envs}, which they share. Lower the first or raise the second."
            )
        if self.num_seeds > _MOST_SEEDS:
            raise DopaError(
                f"Runner.num_seeds is {self.num_seeds:,}, and one run can have {_MOST_SEEDS:,}, "
                "since each keeps files open. Lower it, and start several from other Runner.seed."
            )
        if self.seeds[-1] >= 2**32:
            raise DopaError("The last of Runner.num_seeds would pass 2**32 - 1. Lower Runner.seed.")

    @property
    def features(self) -> set[Feature]:
        """Those that show before the agent and the environments are created."""
        is_used = {
            Feature.SEVERAL_ENVS: self.num_envs > 1,
            Feature.SEVERAL_SEEDS: self.num_seeds > 1,
            Feature.SEVERAL_DEVICES: self.num_devices > 1,
            Feature.WORKERS: self.num_workers not in (0, "auto"),
            Feature.ACTORS: self.num_actors,
            Feature.RESET_AHEAD: self.reset_ahead,
            Feature.OVERLAP: self.overlap_updates,
            Feature.HOST_REPLAY: self.replay_memory == "host",
            Feature.DEVICE_REPLAY: self.replay_memory == "device",
            Feature.BFLOAT16: self.compute_dtype == "bfloat16",
            Feature.INITIAL_POLICY: self.initial_policy is not None,
            Feature.REWARD_TRANSFORMS: self.reward_transforms or self.clip_rewards,
            Feature.DATASET: self.dataset,
            Feature.CURRICULUM: self.curriculum,
            Feature.SELF_PLAY: getattr(self.curriculum, "plays_past_policies", False),
        }
        return {feature for feature, value in is_used.items() if value}

    def env_rules(
        self, phase: str, seed: int, first_index: int = 0, blank_info: Any = None
    ) -> EnvRules:
        return EnvRules(
            seed,
            phase,
            self.max_steps_per_episode,
            self.use_action_mask,
            self.max_words,
            self.reset_ahead,
            seeds_globals=True,
            first_index=first_index,
            info_keys=self.info_keys,
            blank_info=blank_info,
        )

    @property
    def automatic_workers(self) -> int:
        """What `num_workers = 'auto'` gives environments that step in Python, each by itself."""
        if self.num_actors or Feature.SELF_PLAY in self.features:  # each worker would load JAX
            return 0
        return cores.workers_for(self.num_envs)

    @property
    def seeds(self) -> Sequence[int]:
        return range(self.seed, self.seed + self.num_seeds)

    @property
    def may_be_fused(self) -> bool:
        """From its first step on, if its environment can be compiled."""
        others = Feature.ACTORS, Feature.CURRICULUM, Feature.DATASET, Feature.HOST_REPLAY
        return self.features.isdisjoint(others)

    @property
    def total_steps(self) -> int:
        return self.num_iterations * self.training_steps


configurable(RunnerSettings, name="Runner")
