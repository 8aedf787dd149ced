"""Prints the public interface of the dopa in the working directory, one promise to a line.

`interface.txt` is what it printed in release 0.1.0:

    mkdir release && git archive 8b74ce1 | tar -x -C release
    cp tests/stored/*.py release/tests/stored/
    (cd release && python -m tests.stored.interface) > tests/stored/interface.txt
"""

import argparse
import contextlib
import dataclasses
import inspect
import io
import re
import runpy
import sys
import traceback
import typing
from inspect import Parameter
from pathlib import Path

import gin

import dopa
import dopa.registry

ROOT = Path(__file__).parents[2]
BASE_HOOKS = {  # the manual names these bases, and a user reaches them through an agent
    ("DQNAgent", "DQNAgent"): "target loss epsilon choose update",
    ("SACAgent", "ReplayAgent"): "init_params choose update observe draw train catch_up",
    ("PQNAgent", "RolloutAgent"): "init_params choose loss",
    ("PPOAgent", "ActorCriticAgent"): "loss",
    ("Agent", "Agent"): "init policy initial_memory act learn",
}
GIN_HOOKS = {  # what a user's own class has in the place of these
    "RandomOpponent": "reset act",
    "NormalizeRewards": "init __call__",
}
COUNTED_HOOKS = {  # the manual does not name their parameters
    "BackwardCurriculum": "__init__ choose start record metrics get_state set_state",
    "SelfPlay": "__init__ choose start record metrics get_state set_state",
    "ESAgent": "population_policy",
}


class Text(str):
    __repr__ = str.__str__


def shown(value):
    """As Python source that does not depend on where a class or function lives."""
    is_named = callable(value) and hasattr(value, "__name__") and value is not Parameter.empty
    return Text(value.__name__) if is_named else value


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [
        each.replace(annotation=each.empty, default=shown(each.default))
        for each in found
        if each.name != "self"
    ]


def signature(parameters):
    return str(inspect.Signature(parameters))


def constructors(target):
    """Its own, and those of the bases to which it passes `**kwargs`."""
    if not inspect.isclass(target) or hasattr(target, "_fields"):
        yield target
        return
    for owner in target.__mro__[:-1]:
        if "__init__" in vars(owner) and owner.__module__.startswith("dopa"):
            yield owner.__init__
            if all(each.kind is not each.VAR_KEYWORD for each in parameters(owner.__init__)):
                return


def accepted(target):
    """With inherited parameters spelled out, since moving one to a base changes nothing."""
    found, rest = {}, []
    for depth, constructor in enumerate(constructors(target)):
        own = parameters(constructor)
        rest = [each for each in own if each.kind is each.VAR_KEYWORD]
        for each in own:
            if each not in rest:
                found.setdefault(each.name, each.replace(kind=each.KEYWORD_ONLY) if depth else each)
    if dataclasses.is_dataclass(target) and "parent" in found:  # Flax's own
        del found["parent"], found["name"]
    return [*found.values(), *rest]


def python_names():
    for name in dopa.__all__:
        target = getattr(dopa, name)
        is_protocol = getattr(target, "_is_protocol", False)
        yield f"call dopa.{name}{signature([] if is_protocol else accepted(target))}"
    for name, owner in [
        ("policy", type(dopa.load_policy("dopa:cartpole"))),
        ("runner", dopa.Runner),
    ]:
        for method, function in inspect.getmembers(owner, inspect.isfunction):
            if not method.startswith("_"):
                yield f"call {name}.{method}{signature(parameters(function))}"
    yield f"call dopa.DQNAgent.q_values{signature(parameters(dopa.DQNAgent.q_values))}"
    for name in "EnvSpec", "Trajectory":
        for member, _ in inspect.getmembers(getattr(dopa, name), lambda x: isinstance(x, property)):
            yield f"property dopa.{name}.{member}"
    for name in "Policy", "Step", "Trajectory":  # one more field would break unpacking
        yield f"tuple dopa.{name} {' '.join(getattr(dopa, name)._fields)}"
    for name in dopa.__all__:
        for base in getattr(getattr(dopa, name), "__mro__", ())[1:]:
            if base.__name__ != name and base.__name__ in [*dopa.__all__, "Exception"]:
                yield f"base dopa.{name} {base.__name__}"


def hooks():
    """dopa calls these, so even one more optional parameter could break an override."""
    owners = [(name, gin.get_configurable(f"dopa.{name}"), GIN_HOOKS[name]) for name in GIN_HOOKS]
    for (agent, name), methods in BASE_HOOKS.items():
        bases = [each for each in getattr(dopa, agent).__mro__ if each.__name__ == name]
        owners += [(name, base, methods) for base in bases[:1]]
    for name, owner, methods in owners:
        for method in methods.split():
            if hasattr(owner, method):
                yield f"hook {name}.{method}{signature(parameters(getattr(owner, method)))}"
    for name, methods in COUNTED_HOOKS.items():
        for method in methods.split():
            if function := getattr(gin.get_configurable(f"dopa.{name}"), method, None):
                count = sum(each.default is each.empty for each in parameters(function))
                yield f"hook {name}.{method} takes {count}"


def gin_names():
    for _, entry in gin.config._REGISTRY.items():
        if entry.module != "dopa":
            continue
        bindable = [each for each in accepted(entry.wrapped) if each.default is not each.empty]
        by_name = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in bindable]
        yield f"gin {entry.name}{signature(by_name)}"
        for constructor in constructors(entry.wrapped):
            for name, each in inspect.signature(constructor).parameters.items():
                if typing.get_origin(each.annotation) is typing.Literal:
                    for choice in typing.get_args(each.annotation):
                        yield f"choice {entry.name}.{name} = {choice!r}"
    for path in (ROOT / "gin_configs").glob("*.gin"):
        yield f"config {path.name}"


def parser_of(command):
    """`--help` does not show every default, but the parser is in the frames that it exits from."""
    sys.argv[1:] = ["--help"]
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            runpy.run_module(command, run_name="__main__")
    except SystemExit as stop:
        owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(stop.__traceback__))
        return next(each for each in owners if isinstance(each, argparse.ArgumentParser))


def flags():
    for path in (ROOT / "dopa").glob("*.py"):
        if '__name__ == "__main__"' not in path.read_text():
            continue
        command, required, optional = f"dopa.{path.stem}", [], []
        for action in parser_of(command)._actions[1:]:
            default = Parameter.empty if action.required else action.default
            each = Parameter(action.dest, Parameter.KEYWORD_ONLY, default=default)
            (required if action.required else optional).append(each)
            kind = type(action).__name__.strip("_").removesuffix("Action").lower()
            takes = f"{kind} nargs={action.nargs} type={shown(action.type)}"
            for flag in action.option_strings or [action.dest]:
                yield f"flag {command} {flag} {takes}"
                for choice in action.choices or ():
                    yield f"choice {command} {flag}={choice}"
        yield f"command {command}{signature(required + optional)}"


def shown_in_the_manual():
    patterns = "README.md", "docs/*.md", "colab/*.ipynb", "gin_configs/*.gin"
    text = "\n".join(path.read_text() for each in patterns for path in ROOT.glob(each))
    yield from re.findall(r"\bfrom dopa\b[\w.]* import \w+(?:, \w+)*", text)
    yield from re.findall(r"\bimport dopa\b(?:\.\w+)*", text)
    for name in re.findall(r"@(?:\w+/)?(optax(?:\.\w+)+)", text):
        yield f"optimizer {name}"


if __name__ == "__main__":
    assert Path(dopa.__file__).is_relative_to(ROOT), "another dopa than this folder's is imported"
    parts = python_names(), hooks(), gin_names(), flags(), shown_in_the_manual()
    print(*sorted({line for part in parts for line in part}), sep="\n")
