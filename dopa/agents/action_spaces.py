"""Which agents act in which spaces."""

from gymnasium import spaces

from dopa.errors import DopaError
from dopa.types import EnvSpec, bounded_dimensions

_AGENTS_THAT_FIT = {
    "Discrete": "@DQNAgent or @PPOAgent, or another value-based agent such as @RainbowAgent",
    "MultiDiscrete": "@PPOAgent",
    "MultiBinary": "@PPOAgent",
    "bounded Box": "@SACAgent or @PPOAgent",
    "unbounded Box": "@PPOAgent",
}


def require_actions(agent: object, spec: EnvSpec, kind: str) -> None:
    """Refuses all but one kind of space, such as 'Discrete' or 'bounded Box'."""
    space = spec.action_space
    found = next(
        each for each in type(space).__mro__ if each.__module__.startswith("gymn")
    ).__name__
    if isinstance(space, spaces.Box):
        found = "bounded Box" if bounded_dimensions(space).all() else "unbounded Box"
    if found != kind:
        raise DopaError(
            f"{type(agent).__name__} needs {kind} actions, but this environment's are {found}: "
            f"{space!s:.120}. Bind Runner.create_agent_fn to {_AGENTS_THAT_FIT[found]}."
        )
