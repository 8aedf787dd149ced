"""PettingZoo's parallel games, in which all agents share one policy.

`JointEnv` makes a game one gymnasium environment, so that it steps, resets and resumes as any does.
`AgentBatch` then shows each agent's place in each game to the policy as an environment of its own.
"""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from dopa.envs.actions import check_can_mask, find_action_mask, read_action_mask
from dopa.envs.batch import Environments
from dopa.envs.episode_runner import Episode, read_reward
from dopa.envs.observations import map_arrays
from dopa.errors import DopaError
from dopa.types import Array, Start, Step

NUM_AGENTS = "agents_sharing_the_policy"  # in the protocol


def as_one_environment(env: Any) -> Any:
    """Anything but a parallel game stays as it is."""
    is_parallel = any(each.__name__ == "ParallelEnv" for each in type(env).__mro__)
    return JointEnv(env) if is_parallel else env


class JointEnv(gymnasium.Env):
    """An episode lasts while any agent plays, and its reward is the sum of theirs.

    Attributes:
        game: PettingZoo's own environment.
    """

    def __init__(self, game: Any) -> None:
        self.game, self._agents = game, list(getattr(game, "possible_agents", ()))
        name, count = game.metadata.get("name", type(game.unwrapped).__name__), len(self._agents)
        if not count:
            raise DopaError(f"{name} has no possible_agents. List all that may ever play there.")
        first, *others = ((game.observation_space(x), game.action_space(x)) for x in self._agents)
        for agent, other in zip(self._agents[1:], others, strict=True):
            if other != first:
                raise DopaError(
                    f"The agents of {name} share a policy, and so need the same spaces, but "
                    f"{self._agents[0]} has {first!s:.200} and {agent} has {other!s:.200}. Pad "
                    "them in a wrapper."
                )
        self.single_observation_space, self.single_action_space = first
        observations, infos = game.reset(seed=0)
        someone, flags = game.agents[0], spaces.MultiBinary(count)
        self._example = observations[someone]
        self._is_masked = find_action_mask(self._example, infos.get(someone, {})) is not None
        fields = {
            "observation": spaces.Tuple([first[0]] * count),
            "reward": spaces.Box(-np.inf, np.inf, (count,)),
            **dict.fromkeys(["terminated", "is_first", "is_last"], flags),
        }
        if self._is_masked:
            check_can_mask(first[1])
            fields["legal"] = spaces.MultiBinary((count, int(first[1].n)))
        self.observation_space, self.action_space = spaces.Dict(fields), _joint(first[1], count)
        protocol = game.metadata.get("protocol", {}) | {NUM_AGENTS: count}
        self.metadata = {"render_modes": [], **game.metadata, "name": name, "protocol": protocol}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observations, infos = self.game.reset(seed=seed, options=options)
        self._playing: set[Any] = set()
        return self._observe(observations, {}, {}, {}, infos), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        pairs = zip(self._agents, action, strict=True)
        *outcomes, infos = self.game.step({x: own for x, own in pairs if x in self._playing})
        seen, is_over = self._observe(*outcomes, infos), not self._playing
        return seen, float(seen["reward"].sum()), False, is_over, _means(infos)

    def render(self) -> Any:
        self.game.unwrapped.render_mode = self.render_mode or self.game.unwrapped.render_mode
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _observe(self, *outcomes: dict[Any, Any]) -> dict[str, Any]:
        """An agent that is not playing waits at a last timestep, which is no step."""
        observations, rewards, terminations, truncations, infos = outcomes
        acted, agents = self._playing, self._agents
        self._playing = {
            x for x in self.game.agents if not (terminations.get(x) or truncations.get(x))
        }
        if strangers := self._playing - set(agents):
            raise DopaError(f"{strangers.pop()!r} plays, so add it to the game's possible_agents.")
        if unseen := (acted | self._playing) - observations.keys():
            raise DopaError(
                f"{unseen.pop()!r} has no observation. Give an agent one from its first step to "
                "the one at which it ends."
            )
        shown = [observations.get(x, self._example) for x in agents]
        seen = {
            "observation": tuple(shown),
            "reward": np.array([read_reward(rewards.get(x)) if x in acted else 0 for x in agents]),
            "terminated": [x in acted and bool(terminations.get(x)) for x in agents],
            "is_first": [x in self._playing and x not in acted for x in agents],
            "is_last": [x not in self._playing for x in agents],
        }
        if self._is_masked:
            masks = map(find_action_mask, shown, (infos.get(x, {}) for x in agents))
            space = [self.single_action_space] * len(agents)
            seen["legal"] = [*map(read_action_mask, masks, space, seen["is_last"])]
        return seen


class AgentBatch:
    """`Environments` with a timestep and an action for each agent, and an episode for each game.

    A step is one agent's, and `advance` takes the indices of games.
    """

    def __init__(self, games: Environments, use_action_mask: bool) -> None:
        self._games, self._count, joint = games, games.protocol[NUM_AGENTS], games.spec
        self.name, self.protocol, self.num_workers = games.name, games.protocol, games.num_workers
        self.statistics_problems, self.steps = games.statistics_problems, 0
        fields: Any = joint.observation_space
        self.spec = dataclasses.replace(
            joint,
            observation_space=fields["observation"][0],
            action_space=_single(joint.action_space),
            num_envs=joint.num_envs * self._count,
            has_action_mask=use_action_mask and "legal" in fields.spaces,
        )
        self._latest: tuple[Step | None, Any] = None, None

    def timesteps(self) -> Step:
        if (joint := self._games.timesteps()) is not self._latest[0]:
            self._latest = joint, map_arrays(_merge_axes, self._by_agent(joint))
        return self._latest[1]

    def advance(self, actions: Array, indices: Sequence[int] | None = None) -> dict[int, Episode]:
        is_acting = ~self.timesteps().is_last.reshape(-1, self._count)
        self.steps += int(is_acting[slice(None) if indices is None else list(indices)].sum())
        return self._games.advance(actions.reshape(len(is_acting), -1), indices)

    def episodes(self) -> list[Episode]:
        return self._games.episodes()

    def set_starts(self, starts: dict[int, Start]) -> None:
        self._games.set_starts(starts)

    def get_state(self) -> dict[str, Any]:
        return self._games.get_state() | {"agent_steps": self.steps}

    def set_state(self, state: dict[str, Any], restore_environments: bool) -> int:
        self.steps = state["agent_steps"]
        return self._games.set_state(state, restore_environments)

    def close(self) -> None:
        self._games.close()

    def _by_agent(self, joint: Step) -> Step:
        seen = joint.observation
        return Step(
            map_arrays(lambda *each: np.stack(each, 1), *seen["observation"]),
            seen["reward"],
            np.float32(1 - seen["terminated"]),
            seen["is_first"].astype(bool),
            seen["is_last"].astype(bool) | joint.is_last[:, None],  # the Runner's time limit too
            seen["legal"].astype(bool) if self.spec.has_action_mask else None,
        )


def by_agent(envs: Any, use_action_mask: bool) -> Any:
    """Any other environments than games of several agents stay as they are."""
    return AgentBatch(envs, use_action_mask) if NUM_AGENTS in envs.protocol else envs


def _joint(space: Any, count: int) -> spaces.Space:
    """With a first axis for the agents."""

    def repeated(x: Any) -> np.ndarray:
        return np.stack([x] * count)

    if isinstance(space, spaces.Box):
        return spaces.Box(repeated(space.low), repeated(space.high), dtype=space.dtype.type)
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary((count, *space.shape))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = repeated(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        return spaces.MultiDiscrete(sizes, space.dtype.type, start=repeated(space.start))
    return space  # which no agent acts in


def _single(space: Any) -> spaces.Space:
    if isinstance(space, spaces.Box):
        return spaces.Box(space.low[0], space.high[0], space.shape[1:], space.dtype.type)
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary(space.shape[1] if len(space.shape) == 2 else space.shape[1:])
    kind = spaces.Discrete if space.nvec.ndim == 1 else spaces.MultiDiscrete
    return kind(space.nvec[0], start=space.start[0], dtype=space.dtype.type)


def _merge_axes(x: np.ndarray) -> np.ndarray:
    return x.reshape(-1, *x.shape[2:])


def _means(infos: dict[Any, dict[str, Any]]) -> dict[str, float]:
    """Of each number in the agents' infos, over those that have it."""
    found: dict[str, list[float]] = {}
    for key, value in (item for info in infos.values() for item in info.items()):
        if isinstance(value, numbers.Real | np.bool_) and key != "life_lost":
            found.setdefault(key, []).append(float(value))
    return {key: sum(values) / len(values) for key, values in found.items()}
