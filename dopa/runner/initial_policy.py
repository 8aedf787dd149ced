"""Starting a run from another's weights."""

from dopa.checkpoint import trees
from dopa.compat.checkpoints import read_any_policy
from dopa.envs.spec_json import space_to_json
from dopa.errors import DopaError
from dopa.trainers.program import Program
from dopa.trainers.settings import RunnerSettings
from dopa.types import Policy


def read_initial_policy(settings: RunnerSettings, program: Program, env_name: str) -> Policy | None:
    if settings.initial_policy is None:
        return None
    stored, spec = read_any_policy(settings.initial_policy), program.spec
    try:
        if space_to_json(stored.spec.action_space) != space_to_json(spec.action_space):
            raise DopaError(
                f"its actions are {stored.spec.action_space}, but those of {env_name} are "
                f"{spec.action_space}"
            )
        return trees.from_numpy(program.policy_shapes, stored.weights)
    except DopaError as error:
        raise DopaError(
            f"Runner.initial_policy ({stored.folder}) does not fit this run: {error.message}. "
            f"Use the same spaces and network, and {stored.agent_name}."
        ) from None
