"""Dopamine's Rainbow (Castro et al., 2018): C51 with n-step returns and prioritised replay."""

from typing import Any

from dopa.agents.c51 import C51Agent
from dopa.agents.dqn import ReplayScheme
from dopa.config.parameters import Count, Schedule, configurable
from dopa.types import EnvSpec


@configurable
class RainbowAgent(C51Agent):
    def __init__(
        self,
        spec: EnvSpec,
        *,
        update_horizon: Count | Schedule = 3,
        replay_scheme: ReplayScheme = "prioritized",
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, update_horizon=update_horizon, replay_scheme=replay_scheme, **kwargs)
