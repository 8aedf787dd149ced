"""Agents from recent papers, written as a user would: with dopa's public names alone."""

import importlib
from typing import Any

Array = Any
Tree = Any  # any nest of arrays
Metrics = dict[str, Array]

# It imports every module here, so none is ever asked for a name while it is half imported.
importlib.import_module("dopa.registry")
