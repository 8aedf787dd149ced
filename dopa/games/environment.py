"""A turn-based game of PettingZoo's, seen from one seat: the other's moves are its dynamics."""

import importlib
import re
from collections.abc import Callable
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from dopa.config.bindings import import_named_module
from dopa.config.parameters import configurable
from dopa.envs.actions import find_action_mask
from dopa.errors import DopaError, did_you_mean, missing_extra, require_extra
from dopa.games.opponents import Opponent, RandomOpponent, create_opponent


@configurable
def create_two_player_environment(
    game: str | Callable[..., Any] | None = None,
    *,
    opponent: Callable[..., Any] = RandomOpponent,
    seat: Literal[0, 1, "random"] = "random",
    **kwargs: Any,
) -> gymnasium.Env:
    """Other keywords go to the game: `create_two_player_environment.board_size = 9`.

    Args:
        game: An id such as 'classic/tictactoe-v3' or 'my_module:my/game-v0', or a callable that
            returns an `AECEnv`.
        opponent: Makes an object with `reset(seed)` and `act(observation, action_mask)`.
        seat: The agent's place in the game's `possible_agents`; 'random' draws it for each game.
    """
    try:
        import pettingzoo
    except ModuleNotFoundError:
        raise missing_extra("A two-player game", "pettingzoo", "pettingzoo") from None
    if game is None:
        raise DopaError(
            "No game is chosen. Bind create_two_player_environment.game = 'classic/tictactoe-v3'."
        )
    created = make_game("aec", game, kwargs) if isinstance(game, str) else game(**kwargs)
    if not isinstance(created, pettingzoo.AECEnv):
        raise DopaError(
            f"The game is {created!r:.80}, not a PettingZoo AECEnv. For a ParallelEnv, use "
            "pettingzoo.utils.parallel_to_aec."
        )
    return TwoPlayerEnv(created, opponent, seat, kwargs)


class TwoPlayerEnv(gymnasium.Env):
    """A step is the agent's move, and all the opponent's up to its next turn.

    `reset(options={"opponent": other})` changes the opponent for one game.
    """

    def __init__(
        self, game: Any, opponent: Callable[..., Any], seat: int | str, settings: dict[str, Any]
    ) -> None:
        self._game, self._players, self._seat = game, list(game.possible_agents), seat
        name = game.metadata.get("name", type(game.unwrapped).__name__)
        if len(self._players) != 2:
            raise DopaError(f"{name} has {len(self._players)} players. Choose a game for two.")
        (first, second) = ((game.observation_space(x), game.action_space(x)) for x in self._players)
        if first != second or not isinstance(first[1], spaces.Discrete):
            raise DopaError(
                f"Both players of {name} need the same observations and the same Discrete actions, "
                f"but have {first!s:.200} and {second!s:.200}."
            )
        self.observation_space, self.action_space = first
        self._usual_opponent = create_opponent(opponent, self.action_space)
        protocol = {
            "opponent": getattr(opponent, "__name__", type(opponent).__name__),
            "seat": seat,
        }
        protocol |= {key: repr(value) for key, value in settings.items()}
        self.metadata = game.metadata | {"name": name, "protocol": protocol}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        game_seed, opponent_seed, coin = self.np_random.integers(2**31, size=3).tolist()
        self._player = self._players[coin % 2 if self._seat == "random" else int(self._seat)]
        self._opponent: Opponent = (options or {}).get("opponent", self._usual_opponent)
        self._opponent.reset(opponent_seed)
        self._game.reset(seed=game_seed)
        self._reward = 0.0  # since the agent last got one
        self._await_turn()
        return self._observe()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._is_over():  # as it is if the opponent ended it before the agent's first move
            self._move(action, "agent")
            self._await_turn()
        reward, self._reward = self._reward, 0.0
        observation, info = self._observe()
        terminated = bool(self._game.terminations[self._player])
        return observation, reward, terminated, self._is_over() and not terminated, info

    def render(self) -> Any:
        self._game.unwrapped.render_mode = self.render_mode
        return self._game.render()

    def close(self) -> None:
        self._game.close()

    def _await_turn(self) -> None:
        while self._game.agent_selection != self._player and not self._is_over():
            observation, _, terminated, truncated, info = self._game.last()
            if terminated or truncated:
                self._game.step(None)  # PettingZoo's way for a player to leave
            else:
                self._move(
                    self._opponent.act(observation, find_action_mask(observation, info)), "opponent"
                )

    def _move(self, action: Any, mover: str) -> None:
        """A game would end on an illegal move, and count that as a result."""
        space: Any = self.action_space
        observation, *_, info = self._game.last()
        mask = find_action_mask(observation, info)
        if action not in space or (mask is not None and not mask[action - space.start]):
            remedy = (
                "Leave Runner.use_action_mask on"
                if mover == "agent"
                else "Make it keep to the mask"
            )
            raise DopaError(
                f"The {mover} chose {action!r:.40}, which is not legal there. {remedy}."
            )
        self._game.step(action)
        self._reward += float(self._game.rewards[self._player])

    def _is_over(self) -> bool:
        return bool(self._game.terminations[self._player] or self._game.truncations[self._player])

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        observation, info = self._game.observe(self._player), dict(self._game.infos[self._player])
        if self._is_over():  # any action will do
            observation = dict(observation) if isinstance(observation, dict) else observation
            for holder in observation, info:
                if isinstance(holder, dict) and "action_mask" in holder:
                    holder["action_mask"] = np.ones_like(holder["action_mask"])
        return observation, info


def make_game(kind: Literal["aec", "parallel"], game: str, kwargs: dict[str, Any]) -> Any:
    import pettingzoo

    module, _, name = game.strip().rpartition(":")
    if module:
        import_named_module(module)
    if name.startswith("mpe/"):
        require_extra("mpe2", name, "mpe", "mpe2")
        importlib.import_module("mpe2")
    registry = getattr(pettingzoo, f"{kind}_registry")
    name = re.sub(r"_(v\d+)$", r"-\1", name)
    name = f"classic/{name}" if f"classic/{name}" in registry else name
    if name not in registry:
        hint = did_you_mean(name, registry)
        raise DopaError(f"PettingZoo has no game {name!r}.{hint or ' Give an id of its registry.'}")
    try:
        return pettingzoo.make(kind, name, **kwargs)
    except pettingzoo.env_registry.exceptions.FailedToImport as error:
        raise DopaError(f"{name} cannot be created ({error.__cause__}). {error}") from None
    except TypeError as error:
        for key in kwargs:
            if f"__init__() got an unexpected keyword argument '{key}'" in str(error):
                creator = "two_player" if kind == "aec" else kind
                raise DopaError(
                    f"{name} has no parameter {key!r}. Correct or remove "
                    f"create_{creator}_environment.{key}."
                ) from None
        raise
