"""The public interface is a promise, so it changes only together with its list."""

import contextlib
import importlib
import inspect
import io
import re
from pathlib import Path
from unittest import mock

import pytest

import dopa
import dopa.registry
from dopa.config import names
from dopa.policy.loaded import LoadedPolicy

COMMANDS = "train", "evaluate", "record", "report", "sweep", "doctor"


def python_names():
    targets = {f"dopa.{name}": getattr(dopa, name) for name in dopa.__all__}
    for name, method in inspect.getmembers(LoadedPolicy, inspect.isfunction):
        targets |= {} if name.startswith("_") else {f"policy.{name}": method}
    for name, target in targets.items():
        parameters = getattr(target, "_fields", None) or names.own_parameters(target)
        yield name, [each for each in parameters if each not in ("args", "kwargs")]


def gin_names():
    for each in names.registered():
        if each.module == "dopa":
            yield f"@{each.name}", names.bindable_parameters(each)[0]


def flags():
    for command in COMMANDS:
        with (
            mock.patch("sys.argv", [command, "--help"]),
            contextlib.redirect_stdout(io.StringIO()) as text,
            pytest.raises(SystemExit),
        ):
            importlib.import_module(f"dopa.{command}").main()
        yield f"dopa.{command}", re.findall(r"(?m)^  (--\w+)", text.getvalue())


def interface():
    entries = *python_names(), *gin_names(), *flags()
    return sorted(" ".join([name, *parts]) for name, parts in entries)


def test_the_interface_is_as_listed():
    assert interface() == Path(__file__).with_name("interface.txt").read_text().splitlines()
