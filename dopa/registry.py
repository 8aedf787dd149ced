"""Importing this module makes every name of dopa's and optax's known to gin."""

import inspect
import os
import re
import sys
from collections.abc import Iterable

import gin
import optax

import dopa.adapters.brax
import dopa.adapters.gymnax
import dopa.adapters.jumanji
import dopa.adapters.xminigrid
import dopa.agents.a2c
import dopa.agents.acktr
import dopa.agents.c51
import dopa.agents.crossq
import dopa.agents.dqn
import dopa.agents.evolution
import dopa.agents.full_rainbow
import dopa.agents.impala
import dopa.agents.implicit_quantile
import dopa.agents.munchausen
import dopa.agents.ppo
import dopa.agents.pqn
import dopa.agents.quantile
import dopa.agents.rainbow
import dopa.agents.sac
import dopa.agents.tqc
import dopa.callbacks
import dopa.compat.adapter
import dopa.envs.atari
import dopa.envs.gym
import dopa.envs.pixels
import dopa.examples.bit_flipping
import dopa.examples.cartpole
import dopa.examples.maze
import dopa.exploration.cts
import dopa.exploration.pixel_cnn
import dopa.exploration.rnd_agent
import dopa.games.parallel
import dopa.games.self_play
import dopa.imitation.backward
import dopa.imitation.cloning
import dopa.imitation.gail
import dopa.labs.bbf
import dopa.labs.btr
import dopa.labs.cql
import dopa.labs.droq
import dopa.labs.experts
import dopa.labs.iql
import dopa.labs.pixels
import dopa.labs.r2d2
import dopa.labs.redo
import dopa.labs.simba
import dopa.labs.spr
import dopa.labs.td3
import dopa.networks.bounded_encoders
import dopa.networks.recurrent
import dopa.replay.hindsight
import dopa.runner.runner
import dopa.trackers.mlflow
import dopa.trackers.wandb  # noqa: F401
from dopa.compat import gin_translation
from dopa.config import macros, origins, parsing, sources, statements
from dopa.config.scanning import Notice
from dopa.errors import DopaError

GinFiles = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def configure(gin_files: GinFiles = (), gin_bindings: str | Iterable[str] = ()) -> None:
    """Replaces gin's bindings with these files and lines, as `python -m dopa.train` reads them."""
    if "ipykernel" in sys.modules:
        gin.enter_interactive_mode()  # a cell that defines a configurable may run twice
    files = [gin_files] if isinstance(gin_files, str | os.PathLike) else gin_files
    lines = [gin_bindings] if isinstance(gin_bindings, str) else gin_bindings
    install(statements.read(files, lines))


def install(config: list[statements.Statement]) -> None:
    macros.check(config)
    doubts = [each for each in config if isinstance(each, Notice)]
    try:
        translation = gin_translation.translate(config)
        bindings = parsing.bind_all(translation.statements)
    except DopaError as error:
        raise DopaError(origins.with_notices(error.message, doubts)) from None
    bindings.notices = translation.notices + [each.message for each in doubts]
    bindings.doubts, bindings.origins = doubts, translation.origins
    bindings.install()


def _register_optax() -> None:
    """Optimisers, gradient transformations and schedules, as `optax.adam`."""
    for module in optax, optax.contrib:
        for name, function in inspect.getmembers(module, inspect.isfunction):
            returns = str(function.__annotations__.get("return"))
            is_transform = re.search(r"GradientTransformation", returns)
            if is_transform or re.search(r"optax\.(schedules|_src\.alias)", function.__module__):
                gin.external_configurable(function, name, module.__name__)


with gin.unlock_config():
    _register_optax()
gin.add_config_file_search_path(str(sources.SHIPPED))
