"""Translating the networks that Dopamine's configs name."""

from typing import Any

from dopa.compat import gin_names
from dopa.compat.gin_settings import Settings, bare_name, is_users
from dopa.config.statements import Reference

_CLASSIC = "ClassicControlDQNNetwork", "ClassicControlRainbowNetwork"
_FOURIER = "JaxFourierDQNNetwork"


def translate_q_network(settings: Settings, theirs: str, ours: str) -> None:
    name, lines = network_name(settings, theirs), settings.lines(theirs, "network")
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
        settings.copy_hidden_units(name, "QNetwork")
        if low is None and high is None:
            return
    settings.put("DQNAgent", lines, encoder=Reference(f"dopa.{encoder}"))
    for parameter, value in ("min_vals", low), ("max_vals", high):
        own_lines = [] if bounds else settings.lines(name, parameter)
        settings.put(encoder, own_lines or lines, **{parameter: value})


def translate_sac_networks(settings: Settings) -> None:
    settings.copy_hidden_units("SACAgent", "CriticNetwork")
    if _is_default(settings, "SACAgent", "SACAgent"):
        settings.copy_hidden_units("SACAgent", "GaussianActorNetwork")


def translate_ppo_network(settings: Settings, is_atari: bool) -> None:
    if not _is_default(settings, "PPOAgent", "PPOAgent"):
        return
    if is_atari:
        lines = settings.lines("PPOAgent", "network")
        settings.put("PPOAgent", lines, encoder=Reference("dopa.NatureCNN"))
        settings.put("NatureCNN", lines, padding="VALID")
    else:
        settings.copy_hidden_units("PPOAgent", "ActorCriticNetwork")
        settings.copy("PPOAgent", "ActorCriticNetwork", "activation")


def network_name(settings: Settings, agent: str) -> Any:
    """A function of Dopamine 2.0's counts as its successor, unless the user has one so named."""
    network = settings.get(agent, "network")
    name = bare_name(network)
    if not isinstance(network, Reference):
        return "NatureDQNNetwork" if agent.startswith("Recycled") else name  # theirs is a string
    can_hide = name in (*gin_names.NETWORK_FUNCTIONS, *gin_names.LAB_OWNERS, "SPRNetwork")
    if can_hide and is_users(network.name):
        return network
    return gin_names.NETWORK_FUNCTIONS.get(name, name)


def _is_default(settings: Settings, theirs: str, ours: str) -> bool:
    """Any other, but a lab's, is bound as it is: it may be the user's own, written for dopa."""
    network, name = settings.get(theirs, "network"), network_name(settings, theirs)
    if network is None or name in gin_names.DEFAULT_NETWORKS:
        return True
    if name not in list(gin_names.LAB_OWNERS):
        settings.put(ours, settings.lines(theirs, "network"), network=network)
    return False
