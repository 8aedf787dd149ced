"""Flax Linen modules. All take a batch of observations, with a last axis for stacked frames."""

from dopa.networks.actor_critics import CriticNetwork, DeterministicActorNetwork
from dopa.networks.applying import apply, is_training
from dopa.networks.building import ModuleFactory, build, initialize
from dopa.networks.encoders import DefaultEncoder, ImpalaResNet, encode
from dopa.networks.layers import Conv, Dense, LayerStyle, NoisyDense
from dopa.networks.probing import Layer, Probe, probe
from dopa.networks.q_networks import ImplicitQuantileNetwork, QNetwork
from dopa.networks.recurrent import GRU, LSTM

__all__ = [
    "GRU",
    "LSTM",
    "Conv",
    "CriticNetwork",
    "DefaultEncoder",
    "Dense",
    "DeterministicActorNetwork",
    "ImpalaResNet",
    "ImplicitQuantileNetwork",
    "Layer",
    "LayerStyle",
    "ModuleFactory",
    "NoisyDense",
    "Probe",
    "QNetwork",
    "apply",
    "build",
    "encode",
    "initialize",
    "is_training",
    "probe",
]
