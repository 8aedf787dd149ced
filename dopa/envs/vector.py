"""A ready-made `gymnasium.vector.VectorEnv` as dopa's `Environments`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from dopa.envs import running_statistics
from dopa.envs.actions import find_action_mask
from dopa.envs.batch import EnvBatch, EnvRules
from dopa.envs.episode_runner import Episode
from dopa.envs.info import ALWAYS_LOGGED
from dopa.envs.interface import check_info, name_of
from dopa.envs.observations import map_arrays
from dopa.envs.seeds import seed_from
from dopa.errors import DopaError
from dopa.types import Array, map_space

_INFO_READ = "action_mask", "life_lost"
_COLUMNS = "rewards", "terminated", "truncated"


class VectorBatch(EnvBatch):
    """Next-step autoreset is dopa's own stream: last timestep, ignored action, first timestep.

    In the other modes, or at the Runner's time limit, an instance whose episode is over has to step
    along with the others. That step is dropped, and the instance is then reset on its own.
    """

    def __init__(self, env: VectorEnv, rules: EnvRules) -> None:
        self._env, stored = env, rules.blank_info or ()
        self._info_read = *_INFO_READ, *ALWAYS_LOGGED, *rules.info_keys, *stored
        # ale-py's instances share one metadata dictionary, so the attribute comes first.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        try:
            self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        except ValueError:
            raise DopaError(
                f"The vector environment's autoreset_mode is {mode!r:.80}. Use one of gymnasium's "
                "AutoresetMode."
            ) from None
        self._slots = [_Slot(env) for _ in range(env.num_envs)]
        self._will_reset = np.zeros(env.num_envs, bool)  # by itself, at the next step
        self._seed: int | None = seed_from(*rules.seed_words(0))
        self._reset_all()
        plain = dataclasses.replace(rules, seeds_globals=False, reset_ahead=False)
        super().__init__(iter(self._slots).__next__, env.num_envs, plain)
        self.instances, self.statistics_problems = [env], running_statistics.find_problems(env)

    def advance(self, actions: Array, indices: Sequence[int] | None = None) -> dict[int, Episode]:
        moving = np.zeros(len(self.runners), bool)
        moving[slice(None) if indices is None else list(indices)] = True
        playing = moving & [not runner.timestep.is_last for runner in self.runners]
        to_reset = moving & ~playing & ~self._will_reset
        if to_reset.any() and not playing.any():
            self._reset_all()
        else:
            self._step([self._action(n, actions[n], counts) for n, counts in enumerate(playing)])
            if to_reset.any():
                self._reset_some(to_reset)
        return super().advance(actions, indices)

    def set_state(self, state: dict[str, Any], restore_environments: bool) -> int:
        cut_short = super().set_state(state, restore_environments=False)
        for runner in self.runners:
            runner.timestep = runner.timestep._replace(is_last=True)
        self._seed = seed_from(*self._rules.seed_words(0), self.steps)
        return cut_short

    def close(self) -> None:
        self._env.close()

    def _action(self, index: int, action: Array, counts: bool) -> Any:
        mask = find_action_mask(*self._slots[index].latest)
        if not counts and self.spec.has_action_mask and mask is not None:
            action = np.argmax(mask)  # even a dropped action is legal
        try:
            return self.runners[index].convert(action)
        except DopaError as error:
            raise self._locate(error, index) from None

    def _step(self, actions: list[Any]) -> None:
        result = self._env.step(np.array(actions))
        if not (isinstance(result, tuple | list) and len(result) == 5):
            raise DopaError(
                "The vector environment's step must return observations, rewards, terminated, "
                "truncated and info."
            )
        observations, *columns, info = result
        rewards, terminated, truncated = map(self._column, columns, _COLUMNS)
        is_over = np.logical_or(terminated, truncated)
        self._will_reset = is_over & (self._mode is AutoresetMode.NEXT_STEP)
        for index, latest in enumerate(self._split(observations, info)):
            observation, own_info = self._slots[index].latest = latest
            if is_over[index] and self._mode is AutoresetMode.SAME_STEP:
                if "final_obs" not in info:
                    raise DopaError(
                        "The vector environment resets in the same step, but gives no "
                        "info['final_obs']. Add it, or use next-step autoreset."
                    )
                observation = info["final_obs"][index]
                own_info = _info_of(info.get("final_info", {}), index, self._info_read)
            result = observation, rewards[index], terminated[index], truncated[index], own_info
            self._slots[index].result = result
        if self._mode is AutoresetMode.DISABLED and is_over.any():
            self._reset_some(is_over)  # or the next step, which all take, would be refused

    def _column(self, values: Any, name: str) -> np.ndarray:
        array, count = np.asarray(values), len(self._slots)
        if array.size != count or array.dtype.kind not in "biuf":
            raise DopaError(
                f"The vector environment's {name} is {values!r:.80}. Return one number for each of "
                f"its {count} instances."
            )
        return array.reshape(count)

    def _reset_all(self) -> None:
        results = self._split(*self._env.reset(seed=self._seed))
        self._seed, self._will_reset[:] = None, False
        for slot, latest in zip(self._slots, results, strict=True):
            slot.latest = latest

    def _reset_some(self, chosen: np.ndarray) -> None:
        results = self._split(*self._env.reset(options={"reset_mask": chosen.copy()}))
        self._will_reset &= ~chosen
        is_same: list[bool] = []
        for slot, latest, is_chosen in zip(self._slots, results, chosen, strict=True):
            if is_chosen:
                slot.latest = latest
            else:
                map_arrays(lambda *x: is_same.append(np.array_equal(*x)), latest[0], slot.latest[0])
        if not all(is_same):
            raise DopaError(
                "The vector environment ignored reset(options={'reset_mask': ...}). Make it reset "
                "only those instances; or use next-step autoreset, and leave "
                "Runner.max_steps_per_episode unbound."
            )

    def _split(self, observations: Any, info: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
        space = self._env.single_observation_space
        copies = map_space(lambda _, x: np.array(x), space, observations)
        return [
            (
                map_arrays(lambda x, index=index: x[index], copies),
                _info_of(info, index, self._info_read),
            )
            for index in range(len(self._slots))
        ]


class _Slot(gymnasium.Env):
    """One instance of a vector environment, which repeats what that has just returned for it."""

    latest: tuple[Any, dict[str, Any]]  # where the instance now is
    result: Any  # of its last step

    def __init__(self, env: VectorEnv) -> None:
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self.metadata = {**env.metadata, "name": name_of(env), "render_modes": []}

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self.latest

    def step(self, action: Any) -> Any:
        return self.result


def _info_of(info: Any, index: int, keys: tuple[str, ...]) -> dict[str, Any]:
    if isinstance(info, list | tuple):  # as DictInfoToList gives it
        return info[index]
    check_info(info, "step or reset")
    return {
        key: info[key][index]
        for key in keys
        if key in info and np.ndim(info[key]) and (f"_{key}" not in info or info[f"_{key}"][index])
    }
