"""Deciding where the replay goes, and refusing a state that fits nowhere."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from dopa.errors import DopaError, TooLargeError
from dopa.replay.buffer import ReplayState
from dopa.replay.compression import is_worth_compressing
from dopa.runtime import memory
from dopa.runtime.compiler import Compiler
from dopa.runtime.devices import hidden_cpu
from dopa.runtime.memory import WORKING_SPACE, num_bytes
from dopa.runtime.platforms import cpu_devices
from dopa.trainers.host_replay import HostReplay
from dopa.trainers.program import Program
from dopa.trainers.settings import RunnerSettings
from dopa.types import LearnsFromReplay, Tree


def place_replay(
    settings: RunnerSettings, program: Program, notice: Callable[[str], None]
) -> HostReplay | None:
    """None if all of the state stays on the run's devices."""
    agent, wanted, devices = program.agent, settings.replay_memory, program.compiler.devices
    can_move = isinstance(agent, LearnsFromReplay) and agent.learns_in_parts
    if wanted != "host":
        try:
            check_state_fits(program.state_shapes, devices, settings.num_seeds)
            return None
        except ReplayTooLargeError as error:
            if wanted == "device" or not can_move or devices == cpu_devices():
                raise
            if not cpu_devices():
                raise DopaError(
                    f"{error.message} Keeping it in the host's memory needs {hidden_cpu()}"
                ) from None
            shortage = error.shortage
    host = Compiler(cpu_devices()[-1:])  # there are several only where tests force them
    check_state_fits(program.state_shapes, host.devices, settings.num_seeds)
    if wanted == "auto":
        notice(f"{shortage} It stays in the host's memory, which is slower.")
    assert isinstance(agent, LearnsFromReplay)
    return HostReplay(program, agent, host)


class ReplayTooLargeError(TooLargeError):
    def __init__(self, shortage: str, remedy: str, shape: tuple[int, ...] = ()) -> None:
        super().__init__(f"{shortage} {remedy}", shape)
        self.shortage = shortage


def check_state_fits(state_shapes: Tree, devices: Sequence[Any], copies: int = 1) -> None:
    """Each of the devices holds all of it, `copies` times."""
    nodes = jax.tree.leaves(state_shapes, lambda node: isinstance(node, ReplayState))
    replays = [node for node in nodes if isinstance(node, ReplayState)]
    weights = [node for node in nodes if not isinstance(node, ReplayState)]
    replay_bytes, agent_bytes = copies * num_bytes(replays), copies * num_bytes(weights)
    free, where = min(map(memory.free_bytes, devices))
    shortage = f" for {copies:,} of Runner.num_seeds" * (copies > 1)
    shortage += f", but {free / 1e9:,.2f} GB of {where} is free."
    largest = max(weights, key=num_bytes).shape if weights else ()
    network = f"The network's weights and optimiser need {agent_bytes / 1e9:,.2f} GB"
    if agent_bytes > free:
        raise TooLargeError(f"{network}{shortage} Make the network smaller.", largest)
    room = max(free - 3 * agent_bytes - min(WORKING_SPACE, free / 2), 0)
    if replay_bytes <= room:
        return
    shortage = f"The replay needs {replay_bytes / 1e9:,.2f} GB{shortage}"
    capacity = int(0.95 * room / replay_bytes * replays[0].ring.length * replays[0].ring.num_envs)
    if not capacity:
        raise ReplayTooLargeError(shortage, f"{network}, and updating them the rest.", largest)
    rounded = int(str(capacity)[:2].ljust(len(str(capacity)), "0"))
    remedy = f"ReplayBuffer.max_capacity = {rounded} would fit."
    frames = jax.tree.leaves(getattr(replays[0].ring.rows, "observation", None))
    if any(is_worth_compressing(x, 2) for x in frames):
        remedy += " So may all of it, with ReplayBuffer.compress = True."
    raise ReplayTooLargeError(shortage, remedy)
