"""Environments from gymnasium's registry."""

import importlib.util
import re
from typing import Any

import gymnasium
from gymnasium.envs import registration

from dopa.config import names
from dopa.config.bindings import import_named_module
from dopa.config.parameters import Seed, configurable
from dopa.envs import packages
from dopa.envs.atari_names import equivalent_bindings
from dopa.errors import DopaError, did_you_mean, missing_extra

_EXTRAS = {"box2d": "gymnasium[box2d]", "mujoco": "gymnasium[mujoco]"}


@configurable
def create_gym_environment(
    environment_name: str | None = None, *, fixed_seed: Seed | None = None, **kwargs: Any
) -> gymnasium.Env:
    """The environment with the id 'CartPole-v1' or 'my_module:MyEnv-v0'.

    Other keywords go to `gymnasium.make`: `create_gym_environment.is_slippery = False`.

    Args:
        fixed_seed: Every episode is reset with this seed, as for one layout of a random maze.
    """
    if environment_name is None:
        raise DopaError(
            "No environment is chosen. "
            "Bind create_gym_environment.environment_name = 'CartPole-v1'."
        )
    module, _, environment_id = environment_name.strip().rpartition(":")
    if module:
        import_named_module(module)
    packages.register_package_of(environment_id)
    spec = _find_spec(environment_id, may_be_raw_atari=bool(module))
    try:
        # dopa checks every timestep itself; gymnasium's checker would give a traceback.
        env = packages.make(spec, **({"disable_env_checker": True} | kwargs))
    except gymnasium.error.DependencyNotInstalled as error:
        for extra, requirement in _EXTRAS.items():
            if f".{extra}" in str(spec.entry_point):
                raise missing_extra(spec.id, extra, requirement) from None
        raise DopaError(f"{spec.id} cannot be created: {error}") from None
    except TypeError as error:
        unexpected = re.search(
            r"__init__\(\) got an unexpected keyword argument '(\w+)'", str(error)
        )
        if unexpected and unexpected[1] in kwargs:
            hint = did_you_mean(unexpected[1], ["environment_name", *_parameter_names(spec)])
            raise DopaError(
                f"{spec.id} has no parameter {unexpected[1]!r}.{hint} Correct or remove "
                f"create_gym_environment.{unexpected[1]}."
            ) from None
        raise
    return env if fixed_seed is None else _FixedSeed(env, fixed_seed)


class _FixedSeed(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, fixed_seed: int) -> None:
        super().__init__(env)
        self._fixed_seed = fixed_seed
        protocol = env.metadata.get("protocol", {}) | {"fixed_seed": fixed_seed}
        self.metadata = env.metadata | {"protocol": protocol}

    def reset(self, *, seed: int | None = None, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        return super().reset(seed=self._fixed_seed, **kwargs)


def is_usable(spec: registration.EnvSpec) -> bool:
    """gymnasium keeps some retired ids registered, and gymnasium-robotics revives them."""
    if str(spec.entry_point).startswith("gymnasium_robotics.envs.mujoco."):
        return importlib.util.find_spec("mujoco_py") is not None
    return getattr(spec.entry_point, "__name__", "") != "_raise_mujoco_py_error"


def _find_spec(environment_id: str, may_be_raw_atari: bool) -> registration.EnvSpec:
    usable = {
        spec.id: spec
        for spec in gymnasium.registry.values()
        if is_usable(spec) and (may_be_raw_atari or "ale_py" not in str(spec.entry_point))
    }
    if environment_id in usable:
        return usable[environment_id]
    name = re.sub(r"-v\d+$", "", environment_id).lower()
    versions = [spec for spec in usable.values() if spec.id.lower().startswith(f"{name}-v")]
    if not versions and (bindings := equivalent_bindings(environment_id)):
        raise DopaError(f"{environment_id!r} is an Atari game. For its protocol, bind:\n{bindings}")
    if versions:
        hint = f" Did you mean {max(versions, key=lambda spec: spec.version or 0).id!r}?"
    else:
        hint = did_you_mean(environment_id, usable) + (
            f" If a package of yours registers it, write 'that_package:{environment_id}'."
        )
    raise DopaError(f"gymnasium has no environment {environment_id!r}.{hint}")


def _parameter_names(spec: registration.EnvSpec) -> list[str]:
    creator: Any = spec.entry_point
    creator = registration.load_env_creator(creator) if isinstance(creator, str) else creator
    return ["max_episode_steps", *names.parameters(creator)[0]]
