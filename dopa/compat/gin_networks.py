"""Translating the networks that Dopamine's configs name."""

from typing import Annotated, Any

from dopa.compat import gin_names
from dopa.compat.gin_settings import Settings, bare_name
from dopa.config import names
from dopa.config.parameters import Range
from dopa.config.statements import Reference
from dopa.errors import DopaError

_CLASSIC = "ClassicControlDQNNetwork", "ClassicControlRainbowNetwork"
_FOURIER = "JaxFourierDQNNetwork"
_Layers = Annotated[int, Range("from 0 to 1000", lambda value: 0 <= value <= 1000)]


def translate_q_network(settings: Settings, theirs: str, ours: str) -> None:
    name, lines = _class_name(settings, theirs), settings.lines(theirs, "network")
    name, bounds = gin_names.LEGACY_NETWORKS.get(str(name), (name, None))
    if name not in (*_CLASSIC, _FOURIER):
        is_default = _is_default(settings, theirs, "DQNAgent")
        if is_default and ours not in ("DQNAgent", "FullRainbowAgent"):
            settings.put("QNetwork", lines, initializer="variance_scaling")
        return
    low, high = bounds or (settings.get(name, "min_vals"), settings.get(name, "max_vals"))
    if name == _FOURIER:
        encoder = "FourierBasis"
        order = settings.get(name, "fourier_basis_order")
        settings.put(encoder, settings.lines(name, "fourier_basis_order") or lines, order=order)
        settings.put("QNetwork", lines, hidden_units=())
        settings.differences.append("The layer after the Fourier basis has a bias here.")
        if low is None and high is None:
            settings.differences.append(
                "The Fourier basis scales by the observation space's bounds."
            )
    else:
        encoder = "RescaleEncoder"
        _hidden_units(settings, name, "QNetwork")
        if low is None and high is None:
            return
    settings.put("DQNAgent", lines, encoder=Reference(f"dopa.{encoder}"))
    for parameter, value in ("min_vals", low), ("max_vals", high):
        own_lines = [] if bounds else settings.lines(name, parameter)
        settings.put(encoder, own_lines or lines, **{parameter: value})


def translate_sac_networks(settings: Settings) -> None:
    _hidden_units(settings, "SACAgent", "CriticNetwork")
    if _is_default(settings, "SACAgent", "SACAgent"):
        _hidden_units(settings, "SACAgent", "GaussianActorNetwork")


def translate_ppo_network(settings: Settings, is_atari: bool) -> None:
    if not _is_default(settings, "PPOAgent", "PPOAgent"):
        return
    if is_atari:
        lines = settings.lines("PPOAgent", "network")
        settings.put("PPOAgent", lines, encoder=Reference("dopa.NatureCNN"))
        settings.put("NatureCNN", lines, padding="VALID")
    else:
        _hidden_units(settings, "PPOAgent", "ActorCriticNetwork")
        settings.copy("PPOAgent", "ActorCriticNetwork", "activation")


def _class_name(settings: Settings, agent: str) -> Any:
    """A function of Dopamine 2.0's counts as its successor, unless the user has one so named."""
    network = settings.get(agent, "network")
    name = bare_name(network)
    if isinstance(network, Reference) and name in gin_names.NETWORK_FUNCTIONS:
        try:
            names.find(network.name)
        except DopaError:
            return gin_names.NETWORK_FUNCTIONS[name]
    return name


def _is_default(settings: Settings, theirs: str, ours: str) -> bool:
    """Any other is bound as it is: it may be the user's own, written for dopa."""
    network = settings.get(theirs, "network")
    if network is None or _class_name(settings, theirs) in gin_names.DEFAULT_NETWORKS:
        return True
    settings.put(ours, settings.lines(theirs, "network"), network=network)
    return False


def _hidden_units(settings: Settings, theirs: str, ours: str) -> None:
    sizes = (settings.get(theirs, "hidden_units"),) * settings.get(theirs, "num_layers", _Layers)
    settings.put(ours, settings.lines(theirs, "hidden_units num_layers"), hidden_units=sizes)
