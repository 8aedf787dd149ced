"""A run's two programs as JAX traces them, with nothing allocated."""

import jax
import numpy as np

from dopa.runtime.compiler import Compiler
from dopa.runtime.keys import Stream, key_index
from dopa.trainers.program import Program


def program_for(device, assembly):
    settings, own = assembly._settings, assembly.plan.program
    compiler = Compiler([device], settings.compute_dtype, settings.deterministic)
    return Program(settings, compiler, own.agent, own.spec, own.acting.timestep_shapes, copies=1)


def act_and_learn(program):
    trajectory, key = program.acting.trajectory_shapes, key_index(0, Stream.ACT)
    row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), trajectory.steps)
    policy, totals = jax.tree.leaves(program.policy_shapes), program.totals.empty()
    return {
        "act": program.acting.act.trace(policy, trajectory.memory, trajectory.extras, row, key),
        "learn": program.learn.trace(program.state_shapes, totals, trajectory, key, np.int32(0)),
    }
