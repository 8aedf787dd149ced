"""Translating what Dopamine's labs add to the agent that each is built on."""

import math
from typing import Literal

from dopa.compat.gin_networks import network_name
from dopa.compat.gin_settings import Settings, lineage
from dopa.config.parameters import Count, Natural
from dopa.config.statements import Reference

# What the experts' networks can also do, and ExpertsNetwork cannot, with the value that is off.
_OTHER_EXPERTS = {
    "num_selected_experts": 1,
    "use_extra_linear_layer": False,
    "routing_type": "PER_PIXEL",
    "expert_type": "SMALL",
}


def translate_lab(settings: Settings, theirs: str) -> None:
    """`theirs` is the agent's class in Dopamine. What this binds replaces its parent's settings."""
    if "Atari100kRainbowAgent" in lineage(theirs):
        settings.copy(theirs, "DQNAgent", "data_augmentation")
    if theirs in ("DQNMoEAgent", "RecycledDQNAgent", "RecycledRainbowAgent"):
        settings.rename(theirs, "num_updates_per_train_step", "DQNAgent", "updates_per_period")
    if theirs == "SPRAgent":
        _spr(settings)
    if theirs.startswith("Recycled"):
        _redo(settings, theirs)
    if theirs.endswith("CALEAgent"):
        _cale_exploration(settings, theirs)
    network = network_name(settings, theirs)
    if network in ("NatureDQNMoE", "ImpalaMoE", "FullRainbowMoENetwork"):
        _experts(settings, theirs, network)
    elif network in ("SACConvNetwork", "SACCALEConvNetwork", "PPOCALEConvNetwork"):
        _pixels(settings, theirs, network)
    elif network in ("MinatarDQNNetwork", "MinatarRainbowNetwork", "MinatarQuantileNetwork"):
        _minatar(settings, theirs, network)
    elif network == "ClassicControlMoE":
        advice = "Dopamine itself has no such network. Bind @dopa.ExpertsNetwork, or your own."
        raise settings.refusal(theirs, "network", advice)


def _spr(settings: Settings) -> None:
    settings.require("SPRAgent", "distributional", True)
    settings.put("Runner", [], create_agent_fn=Reference("dopa.SPRAgent"))
    settings.copy("SPRAgent", "SPRAgent", "jumps spr_weight")
    if network := settings.translated.pop(("DQNAgent", "network"), None):
        settings.put("SPRAgent", settings.lines("SPRAgent", "network"), network=network)
    if settings.get("SPRAgent", "noisy"):
        settings.differences.append("SPR explores by its noisy layers alone, in the warm-up too.")


def _redo(settings: Settings, theirs: str) -> None:
    settings.require(theirs, "width", 1)
    settings.require(theirs, "weight_decay", 0)
    settings.require(theirs, "target_update_strategy", "training_step")
    settings.require("get_mask_updater", "mode", "dense")
    if theirs == "RecycledDQNAgent":
        settings.put("DQNAgent", [], loss_type="huber")  # whatever is bound
    elif theirs == "RecycledAtari100kRainbowAgent":
        settings.require(theirs, "noisy", False)
    if settings.choose(theirs, "network", ["nature", "resnet"]) == "resnet":
        settings.put("DQNAgent", [], encoder=Reference("dopa.ImpalaResNet"))
        settings.put("ImpalaResNet", [], width=2)
    recycles = bool(settings.choose(theirs, "reset_mode", [None, "neurons"]))
    lines = settings.lines(theirs, "reset_mode")
    settings.put("DQNAgent", lines, plugins=[Reference("dopa.ReDo")])
    settings.put("ReDo", lines, recycle=recycles)

    recycler = "NeuronRecycler" if recycles else "BaseRecycler"
    settings.rename(recycler, "dead_neurons_threshold", "ReDo", "threshold")
    update_period = settings.get(theirs, "update_period", Count)
    steps_per_update = update_period / settings.get(theirs, "num_updates_per_train_step", Count)
    counts = {"period": "reset_period", "last_step": "reset_end_step"}
    for ours, name in (counts if recycles else {"period": "logging_period"}).items():
        steps = math.ceil(settings.get(recycler, name, Natural) * steps_per_update)
        settings.put("ReDo", settings.lines(recycler, name), **{ours: steps})
    states = settings.get(theirs, "batch_size_statistics", Count)
    batches = math.ceil(states / settings.get("ReplayBuffer", "batch_size", Count))
    settings.put("ReDo", settings.lines(theirs, "batch_size_statistics"), num_batches=batches)
    if not recycles:
        settings.differences.append(
            f"As in Dopamine, nothing is recycled until you bind {theirs}.reset_mode = 'neurons'."
        )


def _experts(settings: Settings, theirs: str, network: str) -> None:
    for parameter, off in _OTHER_EXPERTS.items():
        settings.require(network, parameter, off)
    kind = settings.choose(network, "moe_type", ["SOFTMOE", "MOE"])
    lines = settings.lines(theirs, "network")
    settings.put("DQNAgent", lines, network=Reference("dopa.ExpertsNetwork"))
    routing = "soft" if kind == "SOFTMOE" else "top_1"
    settings.put("ExpertsNetwork", settings.lines(network, "moe_type"), routing=routing)
    settings.copy(network, "ExpertsNetwork", "num_experts")
    settings.rename(network, "expert_hidden_units", "ExpertsNetwork", "width")
    if settings.choose(network, "encoder_type", ["CNN", "IMPALA"]) == "IMPALA":
        settings.put("DQNAgent", lines, encoder=Reference("dopa.ImpalaResNet"))
        settings.rename(network, "nn_scale", "ImpalaResNet", "width")
    else:
        settings.require(network, "nn_scale", 1)
    for switch in "noisy", "dueling":  # of a Rainbow that is not distributional
        if (value := settings.translated.pop(("QNetwork", switch), None)) is not None:
            settings.put("ExpertsNetwork", settings.lines(theirs, switch), **{switch: value})


def _pixels(settings: Settings, theirs: str, network: str) -> None:
    lines = settings.lines(theirs, "network")
    if settings.get(network, "encoder_name") != "SAC":
        advice = f"Bind {network}.encoder_name = 'SAC': its other encoders are missing."
        raise settings.refusal(theirs, "network", advice)
    if network == "PPOCALEConvNetwork":
        settings.put("PPOAgent", lines, network=Reference("dopa.PixelActorCriticNetwork"))
        settings.copy_hidden_units(theirs, "PixelActorCriticNetwork")
    else:
        settings.put("Runner", lines, create_agent_fn=Reference("dopa.PixelSACAgent"))
        settings.copy_hidden_units(theirs, "GaussianActorNetwork")


def _cale_exploration(settings: Settings, theirs: str) -> None:
    has_epsilon = network_name(settings, theirs) == "SACCALEConvNetwork"
    strategies = Literal["standard", "eps_greedy"] if has_epsilon else Literal["standard"]
    if settings.get(theirs, "exploration_strategy", strategies) == "eps_greedy":
        settings.copy(theirs, "PixelSACAgent", "epsilon_train epsilon_eval epsilon_decay_period")


def _minatar(settings: Settings, theirs: str, network: str) -> None:
    lines = settings.lines(theirs, "network")
    settings.put("DQNAgent", lines, encoder=Reference("dopa.MinAtarCNN"))
    settings.put("MinAtarCNN", lines, padding="SAME")
    settings.put("QNetwork", lines, hidden_units=())
    if network == "MinatarQuantileNetwork":
        settings.put("QNetwork", lines, initializer="variance_scaling")
