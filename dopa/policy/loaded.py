"""`load_policy`, and what it returns."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import VectorEnv

from dopa.checkpoint import trees
from dopa.checkpoint.policy_folder import StoredPolicy
from dopa.compat.checkpoints import read_any_policy
from dopa.config.parameters import Count, Seed, check
from dopa.envs.atari_names import find_rom
from dopa.envs.batch import EnvBatch, EnvRules
from dopa.envs.interface import can_compile
from dopa.envs.observations import stack
from dopa.envs.several_agents import by_agent
from dopa.envs.text import number_words
from dopa.envs.vector import VectorBatch
from dopa.errors import DopaError
from dopa.policy.batches import Prediction, predict_step, unbatch
from dopa.policy.own_config import OwnConfig
from dopa.runtime.keys import Stream, key_for, key_index
from dopa.trainers.creation import create_agent
from dopa.trainers.evaluation import SteppedEvaluator, evaluation_act
from dopa.trainers.jax_environments import JaxEnvironments
from dopa.trainers.jax_evaluation import EvaluationProgram, JaxEvaluator
from dopa.trainers.protocols import Evaluator
from dopa.trainers.standalone import StandalonePolicy
from dopa.types import Agent, Array, EnvSpec, Step, Tree, Words, array_dtype, map_space


def load_policy(
    path: str | os.PathLike[str],
    *,
    game: str | None = None,
    seed: int = 0,
    allow_imports: bool = False,
    create_agent_fn: Callable[[EnvSpec], Agent] | None = None,
    greedy: bool = False,
) -> "LoadedPolicy":
    """Loads a trained policy. It needs no environment, and leaves gin's bindings alone.

    Args:
        path: A run's folder; a policy folder, also as a .zip file or the https address of one;
            any of these in gs://, s3:// or hf://; one of dopa's own, such as 'dopa:pong'; a
            checkpoint of Dopamine's; or a published one's name, as in 'dopamine:rainbow/qbert/1'.
        game: The Atari game to play, where the checkpoint does not say or to try another.
        seed: For the policy's random choices.
        allow_imports: Imports the modules that the policy names, which runs their code. Without
            it, import the module of a custom agent or network yourself first.
        create_agent_fn: For a run whose agent came from Python objects that gin has no name for.
        greedy: Always takes its best action, even if the run's evaluation explored or sampled.
    """
    seed, rom = check("seed", seed, Seed), None if game is None else find_rom(game)
    stored = read_any_policy(path)
    config = OwnConfig(stored, allow_imports)
    if rom:
        config.choose_game(rom)
    return LoadedPolicy(stored, config, seed, create_agent_fn, greedy)


class LoadedPolicy(StandalonePolicy):
    """Acts exactly as the run's evaluation did."""

    def __init__(
        self, stored: StoredPolicy, config: OwnConfig, seed: int, create_agent_fn: Any, greedy: bool
    ) -> None:
        self.spec = stored.spec
        self._config = config
        with config.active():
            self._agent = create_agent(
                create_agent_fn or config.runner_setting("create_agent_fn"), self.spec
            )
            vars(self._agent).update(getattr(self._agent, "greedy_settings", {}) if greedy else {})
            shapes = jax.eval_shape(lambda: self._agent.policy(self._agent.init(jax.random.key(0))))
        try:
            policy = jax.device_put(trees.from_numpy(shapes, stored.weights))
        except DopaError as error:
            raise DopaError(
                f"The weights in {stored.folder} do not fit their network: {error.message}. "
                "Load them with the network's code as it was in training."
            ) from None
        act = self._config.compile(evaluation_act(self._agent))
        super().__init__(self.spec, act, policy, self._agent.initial_memory(1), seed)

    def reset(self, seed: int | None = None) -> None:
        super().reset(seed)
        self._batch_memory: dict[int, Tree] = {}  # by the batch's size

    def predict(
        self, observations: Any, is_first: Any = None, action_masks: Any = None
    ) -> Prediction:
        """Takes one timestep in each of several environments, remembering each one's episode.

        Args:
            observations: A list, or a batch as a vector environment gives it.
            is_first: Which of them begin an episode. After `reset`, all do.
        """
        given = unbatch(self.spec.observation_space, observations)
        count, is_new = len(given), not self._batch_memory
        masks = [None] * count if action_masks is None else list(action_masks)
        flags = np.zeros(count, bool) if is_first is None else np.array(is_first, bool)
        if (len(masks), *flags.shape) != (count, count):
            raise DopaError(f"is_first and action_masks need one entry for each of the {count}.")
        if count not in self._batch_memory:
            if jax.tree.leaves(self._batch_memory):
                raise DopaError("The batch has changed its size. Call reset() first.")
            self._batch_memory = {count: self.initial_memory(count)}
        step = stack([*map(self._timestep, given, masks, flags | is_new)])
        key = key_index(self._seed, Stream.EVALUATE, self._timesteps)
        outputs, memory = self._predict(self._policy, self._batch_memory[count], step, key)
        self._batch_memory[count], self._timesteps = memory, self._timesteps + 1
        outputs = {name: np.array(x) for name, x in outputs.items()}
        return Prediction(
            **outputs | {"action": np.array([*map(self._convert, outputs["action"])])}
        )

    def initial_memory(self, batch_size: int) -> Tree:
        return self._agent.initial_memory(batch_size)

    def trace_step(self, memory: Tree, step: Step, key: Array) -> tuple[dict[str, Array], Tree]:
        """`predict` as a pure function in float32, for an exporter."""
        with self._config.active():
            return predict_step(self._agent, self._policy, memory, step, key)

    def q_values(self, states: Any, taus: Any = None) -> np.ndarray:
        """[batch, actions] for a batch of observations, with a last axis if frames are stacked.

        IQN averages its quantiles at `taus`, [n] or [batch, n], or else at random fractions.
        """
        agent: Any = self._agent
        if not hasattr(agent, "q_values"):
            raise DopaError(f"{type(agent).__name__} has no Q-values. Use act(observation).")
        stack_axis = (agent.inputs.stack_size,) if agent.inputs.stack_size > 1 else ()

        def read(space: Any, given: Any) -> np.ndarray:
            array, shape = np.asarray(given), (*space.shape, *stack_axis)
            if isinstance(space, Words) and array.dtype.kind == "U" and array.ndim:
                rows = np.array([number_words(text, shape[0]) for text in array.flat])
                array = np.moveaxis(rows.reshape(*array.shape, -1), -1, 1)
            if array.ndim == 0 or array.shape[1:] != shape:
                raise DopaError(
                    f"q_values takes states of shape {('batch', *shape)}, not {array.shape}."
                )
            cast = array.astype(array_dtype(space))
            if cast.dtype.kind != "f" and (cast != array).any():
                raise DopaError(
                    f"q_values takes {cast.dtype} values, as the environment gives them."
                )
            return cast

        states = map_space(read, self.spec.observation_space, states)
        if taus is not None:
            taus = self._read_taus(taus, len(jax.tree.leaves(states)[0]))
        return np.array(self._q_values(self._policy, states, taus))

    def create_environment(self) -> gymnasium.Env:
        """A new environment like those that the run was evaluated on."""
        return self._config.create_environment()

    def evaluate(
        self, episodes: int = 10, *, video: str | os.PathLike[str] | None = None
    ) -> list[float]:
        """The returns of that many whole episodes, seeded by the policy's `seed`.

        Args:
            video: An .mp4 or .gif file for the first episode.
        """
        episodes, scores = check("episodes", episodes, Count), []
        num_envs, first = min(episodes, self.spec.num_envs), self.create_environment()
        limit = self._config.runner_setting("max_steps_per_episode")
        rules = EnvRules(
            self._seed, "eval", limit, self.spec.has_action_mask, self._config.max_words
        )
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self._config.bindings.active())
            evaluation: Evaluator
            camera = None
            if video is None and can_compile(first):
                jax_envs = cleanup.enter_context(
                    contextlib.closing(JaxEnvironments(first, num_envs, rules))
                )
                program = EvaluationProgram(self._config.compiler, self._agent, jax_envs)
                evaluation = JaxEvaluator(program, self._seed)
            else:
                envs = cleanup.enter_context(
                    contextlib.closing(self._batch(first, num_envs, rules))
                )
                seen = by_agent(envs, rules.use_action_mask)
                memory = self._agent.initial_memory(seen.spec.num_envs)
                evaluation = SteppedEvaluator(self._act, memory, seen, self._seed)
            if video is not None:
                from dopa.video.camera import Camera  # slow to import

                camera = Camera(video, envs.runners[0], self._agent, self._config.compile)
                cleanup.callback(camera.close)
                camera.film(self._policy)
            evaluation.begin(episodes=episodes)
            while evaluation.is_running:
                scores += [episode.score for episode in evaluation.advance(self._policy)]
                if camera:
                    camera.film(self._policy)
        return scores

    def _batch(self, first: Any, num_envs: int, rules: EnvRules) -> EnvBatch:
        if isinstance(first, VectorEnv):
            return VectorBatch(first, rules)
        return EnvBatch(self.create_environment, num_envs, rules, first=first)

    @functools.cached_property
    def _predict(self) -> Callable[..., Any]:
        return self._config.compile(
            lambda policy, memory, step, key_index: predict_step(
                self._agent, policy, memory, step, key_for(key_index)
            )
        )

    @functools.cached_property
    def _q_values(self) -> Callable[..., Any]:
        agent: Any = self._agent

        def q_values(policy: Any, states: Tree, taus: Any) -> Any:
            observations = agent.inputs.normalize(policy.normalizer, states)
            if taus is not None:
                return agent.quantiles_at(policy.params, observations, taus).mean(-1)
            return agent.q_values(policy.params, observations, jax.random.key(self._seed), False)

        return self._config.compile(q_values)

    def _read_taus(self, taus: Any, batch_size: int) -> np.ndarray:
        if not hasattr(self._agent, "quantiles_at"):
            raise DopaError(f"Only IQN takes taus, and this is a {type(self._agent).__name__}.")
        taus = np.asarray(taus, np.float32)
        fits = taus.ndim and taus.size and taus.shape[:-1] in [(), (batch_size,)]
        if not (fits and ((taus >= 0) & (taus <= 1)).all()):
            raise DopaError(
                f"taus must be numbers from 0 to 1, of shape (n,) or ({batch_size}, n)."
            )
        return taus
