"""What Ray starts. It imports no JAX until it has hidden the GPUs and installed the user's code."""

import dataclasses
import os
import pickle
import socket
import traceback
from collections.abc import Mapping
from typing import Any

import dopa
from dopa.distributed import user_code
from dopa.errors import DopaError


@dataclasses.dataclass(frozen=True)
class ActorConfig:
    """What every process on the cluster gets first."""

    modules: list[user_code.Module]
    variables: Mapping[str, str]
    version: str

    @classmethod
    def pack(cls, variables: Mapping[str, str]) -> "ActorConfig":
        return cls(user_code.collect(), variables, dopa.__version__)

    def unpack(self) -> None:
        if self.version != dopa.__version__:
            raise DopaError(
                f"{socket.gethostname()} has dopa {dopa.__version__}, but the run has "
                f"{self.version}. Install the same on every node."
            )
        os.environ.update(self.variables)
        user_code.install(self.modules)


@dataclasses.dataclass(frozen=True)
class Failure:
    """An exception in a role's own code, as opposed to the loss of its process."""

    text: str
    is_mistake: bool  # then the text is a DopaError's message, and otherwise a traceback


class Host:
    """Creates one object, its role, and passes calls on to it."""

    _role: Any = None
    _failure: Failure | None = None

    def start(self, actor_config: ActorConfig, create_role: bytes) -> Any:
        """Returns its node, and words for where it runs."""
        import ray

        def start() -> tuple[str, str]:
            os.environ.update(JAX_PLATFORMS="cpu", CUDA_VISIBLE_DEVICES="")
            actor_config.unpack()
            self._role = pickle.loads(create_role)()  # from the run that started this process
            node = ray.get_runtime_context().get_node_id()
            return node, f"process {os.getpid()} on {socket.gethostname()}, node {node:.8}"

        return self._attempt(start)

    def call(self, method: str, *arguments: Any) -> Any:
        return self._attempt(lambda: getattr(self._role, method)(*arguments))

    def _attempt(self, work: Any) -> Any:
        try:
            return self._failure or work()
        except DopaError as error:
            self._failure = Failure(error.message, is_mistake=True)
        except Exception:
            self._failure = Failure(traceback.format_exc(), is_mistake=False)
        return self._failure
