"""Creating one of PettingZoo's parallel games by its id."""

from collections.abc import Callable
from typing import Any

from dopa.config.parameters import configurable
from dopa.errors import DopaError, require_extra
from dopa.games.environment import make_game


@configurable
def create_parallel_environment(game: str | Callable[..., Any] | None = None, **kwargs: Any) -> Any:
    """A game whose agents all act at once, and share the policy. Other keywords go to the game.

    Args:
        game: An id such as 'mpe/simple_spread-v4' or 'my_module:my/game-v0', or a callable that
            returns a `ParallelEnv`.
    """
    require_extra("pettingzoo", "A game of several agents", "pettingzoo", "pettingzoo")
    import pettingzoo

    if game is None:
        raise DopaError(
            "No game is chosen. Bind create_parallel_environment.game = 'mpe/simple_spread-v4'."
        )
    created = make_game("parallel", game, kwargs) if isinstance(game, str) else game(**kwargs)
    if not isinstance(created, pettingzoo.ParallelEnv):
        raise DopaError(
            f"The game is {created!r:.80}, not a PettingZoo ParallelEnv. For an AECEnv, use "
            "pettingzoo.utils.aec_to_parallel."
        )
    if kwargs:
        created.metadata = created.metadata | {"protocol": {k: repr(v) for k, v in kwargs.items()}}
    return created
