"""Translating the configs of Dopamine's offline lab, whose data is named by a flag."""

from dopa.compat.gin_settings import Settings
from dopa.config.parameters import Count
from dopa.config.statements import Binding, Reference
from dopa.errors import DopaError

LAB = "dopamine.labs.offline_rl"
_ROWS_IN_A_FILE = 1_000_000  # of the DQN Replay Dataset
_MISSING = {
    "jax_dr3": "DR3's penalty on features",
    "classy_cql": "The HL-Gauss loss",
    "return_conditioned_bc": "Return-conditioned cloning",
}


def check_offline(settings: Settings, kept: list[Binding]) -> None:
    """Before the rest is translated as if it were online."""
    if lack := _MISSING.get(settings.get("create_agent", "agent_name", str | None)):
        advice = f"{lack} is missing. For CQL without it, start from dopa's cql.gin."
        raise settings.refusal("create_agent", "agent_name", advice)
    if not any(each.name.endswith("Runner") and each.parameter == "dataset" for each in kept):
        raise DopaError(
            "This config of Dopamine's is for offline training. Bind Runner.dataset to the folder "
            "that its --replay_dir would name."
        )
    settings.bound.pop(("create_runner", "schedule"), None)  # the lab's runner always evaluates


def translate_offline(settings: Settings, theirs: str) -> None:
    replay, rainbow = "JaxFixedReplayBuffer", "OfflineJaxRainbowAgent"
    settings.copy(replay, "ReplayBuffer", "batch_size")
    share = min(settings.get(replay, "replay_capacity", Count) / _ROWS_IN_A_FILE, 1.0)
    settings.put("Runner", settings.lines(replay, "replay_capacity"), dataset_fraction=share)
    settings.differences.append(
        f"The first {share:.0%} of each file's episodes are used. They stream through one replay, "
        "where Dopamine loads five files for each iteration."
    )
    if theirs != "JaxFullRainbowAgent":
        settings.put("DQNAgent", [], update_period=1)  # whatever is bound
        return
    settings.require(rainbow, "td_coefficient", 1)
    settings.require(theirs, "distributional", True)
    settings.put("FullRainbowAgent", [], noisy=False)
    settings.put("DQNAgent", [], replay_scheme="uniform")
    lines = settings.lines(rainbow, "bc_coefficient")
    settings.put("Runner", lines, create_agent_fn=Reference("dopa.create_cql_agent"))
    settings.put("create_cql_agent", lines, agent=Reference("dopa.FullRainbowAgent"))
    settings.rename(rainbow, "bc_coefficient", "create_cql_agent", "alpha")
