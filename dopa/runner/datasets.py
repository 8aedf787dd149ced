"""What a run with `Runner.dataset` needs before it starts."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from dopa.datasets.blocks import DatasetBlocks
from dopa.datasets.dataset import Dataset, open_source
from dopa.envs.text import with_text_as_words
from dopa.errors import DopaError
from dopa.trainers.settings import RunnerSettings
from dopa.types import EnvSpec, Step, array_dtype, map_space


class RunDataset:
    def __init__(self, settings: RunnerSettings, notice: Callable[[str], None]) -> None:
        names = (settings.dataset,) if isinstance(settings.dataset, str) else settings.dataset
        self._sources, self._settings = [*map(open_source, names or ())], settings
        self._notice = notice

    def stand_in(self) -> Any:
        """For the environments, in a run that has none."""
        source, settings = self._sources[0], self._settings
        seen = with_text_as_words(source.spec.observation_space, settings.max_words)
        is_masked = source.spec.has_action_mask or "action_mask" in getattr(seen, "spaces", ())
        spec = EnvSpec(
            seen,
            source.spec.action_space,
            settings.num_envs,
            source.spec.stack_size,
            is_masked and settings.use_action_mask,
        )
        guess = "" if source.declares_spaces else f" Its actions seem to be {spec.action_space}."
        self._notice(f"This run has a dataset and no environment, so it does not evaluate.{guess}")
        return NoEnvironments(source.environment or source.name, spec)

    def create_blocks(self, spec: EnvSpec, environment: str, replay: Any) -> list[DatasetBlocks]:
        """For each seed."""
        settings = self._settings
        dataset = Dataset(self._sources, spec, settings.dataset_fraction)
        for source in self._sources:
            if source.environment not in (None, environment):
                self._notice(
                    f"The dataset {source.name} was logged in {source.environment}, and this run "
                    f"is in {environment}."
                )
        blocks = [DatasetBlocks(dataset, seed, replay) for seed in settings.seeds]
        if blocks[0].streams:
            self._notice(
                f"The dataset's {dataset.steps:,} steps do not fit in the replay, so they stream "
                f"through it, {settings.dataset_refresh_rate:,} for each step. To hold them all, "
                f"raise ReplayBuffer.max_capacity to {int(1.1 * blocks[0].capacity_needed):,}."
            )
        return blocks


class NoEnvironments:
    """As much of `Environments` as shows their spaces."""

    num_workers = steps = 0

    def __init__(self, name: str, spec: EnvSpec) -> None:
        self.name, self.spec = name, spec
        self.protocol: dict[str, Any] = {}
        self.statistics_problems: list[str] = []

    def timesteps(self) -> Step:
        spec, count = self.spec, self.spec.num_envs
        seen = map_space(
            lambda x: np.zeros((count, *x.shape), array_dtype(x)), spec.observation_space
        )
        mask = np.ones((count, spec.num_actions), bool) if spec.has_action_mask else None
        numbers, flags = np.zeros(count, np.float32), np.zeros(count, bool)
        return Step(seen, numbers, numbers, flags, flags, mask)


def refuse_to_create() -> NoReturn:
    raise DopaError(
        "The agent, its replay or the curriculum needs an environment, and this run has only a "
        "dataset. Bind Runner.create_environment_fn."
    )
