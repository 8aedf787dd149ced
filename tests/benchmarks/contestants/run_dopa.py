"""`python -m dopa.train`, with its flags, taking turns between iterations."""

import resource
import runpy
import sys
import time

from turns import Turns, say

import dopa


def machine_facts():
    import jax

    device = jax.devices()[0]
    side = 1024 if device.platform == "cpu" else 8192
    matrix, square = jax.numpy.ones((side, side)), jax.jit(lambda x: x @ x)
    square(matrix).block_until_ready()
    started = time.perf_counter()
    for _ in range(20):
        square(matrix).block_until_ready()
    rate = 20 * 2 * side**3 / (time.perf_counter() - started)
    host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "flops": rate,
        "device": device.device_kind,
        "host_bytes": host_bytes * (1 if sys.platform == "darwin" else 1024),
        "device_bytes": (device.memory_stats() or {}).get("peak_bytes_in_use"),
    }


def configure_and_hook(*arguments):
    """The hooks go in only now, so that the command's own imports are timed as they are."""
    del dopa.configure
    dopa.configure(*arguments)
    from dopa.runner.experiment import Experiment

    advance, end_iteration = Experiment.advance, Experiment._end_iteration

    def first_advance(experiment, *arguments):
        Experiment.advance = advance
        line = advance(experiment, *arguments)
        say(has_stepped=True)
        return line

    def end_iteration_and_wait(experiment, listener):
        record = end_iteration(experiment, listener)
        steps[experiment] = record["env_steps"], record["iteration"]
        if (
            len(steps) == experiment._settings.num_seeds
            and len({x[1] for x in steps.values()}) == 1
        ):
            held_up[0] += turns.reached(sum(x[0] for x in steps.values()))
        return record

    Experiment.advance, Experiment._end_iteration = first_advance, end_iteration_and_wait


turns, held_up, clock, steps = Turns(machine_facts), [0], time.monotonic, {}
time.monotonic = lambda: clock() - held_up[0]  # curves and checkpoints keep their usual share
dopa.configure = configure_and_hook
runpy.run_module("dopa.train", run_name="__main__")
