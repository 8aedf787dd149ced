"""Rewriting a config that was written for Dopamine as dopa's bindings."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from dopa.compat import gin_names, gin_offline
from dopa.compat.gin_agents import translate_agent
from dopa.compat.gin_runners import translate_logging, translate_runner
from dopa.compat.gin_settings import Settings, is_users, lineage
from dopa.config import macros, names, parsing
from dopa.config.origins import Origin
from dopa.config.statements import Binding, Import, Macro, Reference, Statement, replace_names
from dopa.errors import DopaError, did_you_mean

_THEIR_MODULES = re.compile(r"(dopamine|gin\.tf|tensorflow)(\.|$)")
_ALIASED_OWNERS = {owner for owner, _ in gin_names.ALIASES}
_NOT_LEFT_OUT = (
    " It may change the experiment, so dopa will not ignore it. Port the code that reads it to a "
    "class or function of your own, and bind it there."
)


class Translation(NamedTuple):
    statements: list[Statement]
    notices: list[str]
    origins: list[Origin]


def translate(statements: list[Statement]) -> Translation:
    """A config that imports nothing of Dopamine's is unchanged.

    Whatever is not Dopamine's comes last as it is, and so overrides the translation.
    """
    imports = [each for each in statements if isinstance(each, Import)]
    their_imports = [each for each in imports if each.module.split(".")[0] == "dopamine"]
    if not their_imports:
        return Translation(statements, [], [])
    their_files = {each.file for each in their_imports}
    own_imports = [each for each in imports if not _THEIR_MODULES.match(each.module)]
    parsing.bind_all(own_imports)  # what they define hides Dopamine's networks
    bindings = list(_fill_in_macros([each for each in statements if isinstance(each, Binding)]))
    settings, kept = Settings(), []
    for binding in bindings:
        if key := _their_key(binding):
            settings.bound[key] = binding
        else:
            kept.append(binding)

    if is_offline := any(each.module.startswith(gin_offline.LAB) for each in their_imports):
        gin_offline.check_offline(settings, kept)
    is_continuous, theirs, ours, agent_line = _find_agent(settings, their_imports[0].location)
    _let_general_names_stand_in(settings, is_continuous, theirs, their_files)
    is_atari = translate_runner(settings, is_continuous, theirs, ours)
    translate_agent(settings, theirs, ours, [agent_line], is_atari)
    translate_logging(settings, theirs)
    if is_offline:
        gin_offline.translate_offline(settings, theirs)
    if (seed := settings.get(theirs, "seed")) is not None:
        settings.put("Runner", settings.lines(theirs, "seed"), seed=seed)
    elif not any(each.name.endswith("Runner") and each.parameter == "seed" for each in kept):
        settings.differences.append(
            "Dopamine seeds by the clock, but here the seed is 0. For another, bind Runner.seed."
        )

    also_ours, left_out = _sort_leftovers(settings, theirs, their_files)
    kept += also_ours
    translated, origins = _bind_translated(settings, kept, agent_line.location)
    remarks = "".join(f"\n    {line}" for line in settings.differences + left_out)
    notice = f"This config is Dopamine's; config.gin holds its translation.{remarks}"
    return Translation([*own_imports, *translated, *kept], [notice], origins)


def _bind_translated(
    settings: Settings, kept: list[Binding], agent_location: str
) -> tuple[list[Binding], list[Origin]]:
    """A default is placed at the line that chose the agent, and with it the defaults."""
    bindings, origins = [], {}
    for (owner, parameter), value in settings.translated.items():
        found = [
            Origin(owner, parameter, value, line.location, line)
            for line in settings.sources[owner, parameter]
        ] or [Origin(owner, parameter, value, agent_location, None)]
        name = owner if "." in owner else f"dopa.{owner}"
        file = found[0].line.file if found[0].line else None
        bindings.append(Binding("", name, parameter, value, found[0].location, file))
        origins["", owner, parameter] = found
    for each in kept:
        if each.parameter:
            owner = each.name.removeprefix("dopa.")
            origin = Origin(owner, each.parameter, each.value, each.location, each)
            origins[each.scope, owner, each.parameter] = [origin]
    return bindings, [origin for found in origins.values() for origin in found]


def _let_general_names_stand_in(
    settings: Settings, is_continuous: bool, theirs: str, their_files: set[Any]
) -> None:
    """Beside Dopamine's files, dopa's two general names mean this run's runner and agent."""
    runner = "ContinuousRunner" if is_continuous else "Runner"
    for (owner, parameter), binding in list(settings.bound.items()):
        meant = {"Runner": runner, "DQNAgent": theirs}.get(owner, owner)
        rival = settings.bound.get((meant, parameter))
        may_stand_in = binding.file not in their_files and (not rival or rival.file in their_files)
        if may_stand_in and parameter in _parameters(meant):
            settings.bound[meant, parameter] = settings.bound.pop((owner, parameter))


def _sort_leftovers(
    settings: Settings, theirs: str, their_files: set[Any]
) -> tuple[list[Binding], list[str]]:
    """Of the bindings that nothing translated: those that are dopa's, and why the rest are out."""
    kept, left_out = [], []
    for key, binding in settings.bound.items():
        if key in settings.used:
            continue
        if binding.file not in their_files and key[0] not in lineage(theirs) and _is_ours(binding):
            kept.append(binding)
        else:
            left_out.append(_explain_unused(key, binding, theirs))
    return kept, left_out


def _fill_in_macros(bindings: list[Binding]) -> Iterator[Binding]:
    definitions, used = macros.definitions(bindings), set()

    def look_up(name: Macro | Reference) -> Any:
        if isinstance(name, Reference):
            return name
        if name.name not in definitions:
            return gin_names.CONSTANTS.get(name.name.rpartition(".")[2], name)
        used.add(name.name)
        return fill(definitions[name.name].value)

    def fill(value: Any) -> Any:
        return replace_names(value, look_up)

    yield from (each._replace(value=fill(each.value)) for each in bindings if each.parameter)
    yield from (each for name, each in definitions.items() if name not in used)


def _parameters(owner: str) -> list[str]:
    return [name for each in lineage(owner) for name in gin_names.OWNERS[each].defaults]


def _their_key(binding: Binding) -> tuple[str, str] | None:
    """The setting of Dopamine's that this binds, if any."""
    module, _, owner = binding.name.rpartition(".")
    is_theirs = owner in gin_names.OWNERS or owner in _ALIASED_OWNERS
    is_network = owner in gin_names.NETWORK_FUNCTIONS or owner in gin_names.LEGACY_NETWORKS
    is_theirs = is_theirs or is_network  # a fork may have given one a parameter
    if binding.scope or not binding.parameter or module == "dopa" or not is_theirs:
        return None
    if owner in gin_names.LAB_OWNERS and is_users(binding.name):
        return None
    key = gin_names.ALIASES.get((owner, binding.parameter), (owner, binding.parameter))
    known = _parameters(key[0]) if key[0] in gin_names.OWNERS else []
    if key[1] in known or (key[1] in gin_names.NO_EQUIVALENT and not is_network):
        return key
    if _is_ours(binding):
        return None
    known += [parameter for name, parameter in gin_names.ALIASES if name == owner]
    raise DopaError(
        f"{binding.location}: dopa has no equivalent of {owner}.{binding.parameter}."
        f"{did_you_mean(binding.parameter, known)}{_NOT_LEFT_OUT}"
    )


def _is_ours(binding: Binding) -> bool:
    try:
        names.find_parameter(names.find(binding.name), binding.parameter)
    except DopaError:
        return False
    return True


def _find_agent(settings: Settings, import_location: str) -> tuple[bool, str, str, Binding]:
    """Whether Dopamine's continuous runner runs it, its class there and here, and its line."""
    for factory in "create_agent_recycled", "create_continuous_agent", "create_agent":
        if line := settings.find(factory, "agent_name"):
            known = gin_names.RECYCLED_AGENTS if factory.endswith("recycled") else gin_names.AGENTS
            name = settings.choose(factory, "agent_name", known)
            return factory == "create_continuous_agent", *known[name], line
    # In 2018 and in some labs a flag names the agent. Its config binds that class and its parents.
    owners = {owner: line for (owner, _), line in reversed(settings.bound.items())}
    candidates = [pair for pair in gin_names.AGENTS.values() if pair[0] in owners]
    if not candidates or any(pair[0] not in lineage(candidates[-1][0]) for pair in candidates):
        raise DopaError(
            f"{import_location}: This Dopamine config does not say which agent it is for. Bind "
            f"create_agent.agent_name to one of: {', '.join(gin_names.AGENTS)}."
        )
    return candidates[-1][0] == "SACAgent", *candidates[-1], owners[candidates[-1][0]]


def _explain_unused(key: tuple[str, str], binding: Binding, agent: str) -> str:
    owner, parameter = key
    reason = "Dopamine would not use it in this run either"
    if owner == "ReplayBuffer" and "PPOAgent" in lineage(agent):
        reason = "a rollout's length is PPOAgent.update_period"
    elif owner not in gin_names.OWNERS or parameter not in _parameters(owner):
        reason = gin_names.NO_EQUIVALENT[parameter]
    elif owner != agent and owner in lineage(agent) and parameter in _parameters(agent):
        reason += f"; {agent} may have a {parameter} of its own"
    elif owner.endswith("Agent") and owner not in lineage(agent):
        reason = f"by this config's agent_name, Dopamine runs {agent}"
    elif parameter == "evaluation_steps":
        reason = "this run's schedule has no evaluation"
    return f"Left out {binding.name}.{binding.parameter}: {reason}."
