"""MLflow."""

import re
import threading
import time
from typing import Any

from dopa.config.parameters import configurable
from dopa.errors import require_extra
from dopa.runner.callback import Run
from dopa.trackers.tracker import Connection, Outcome, Point, Tracker

_STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_CREATING = threading.Lock()  # seeds would each create the tables and the experiment


@configurable
class MLflowLogger(Tracker):
    """Sends the settings and the metrics to MLflow, as one run for each seed. It has no histograms.

    Args:
        tracking_uri: By default `MLFLOW_TRACKING_URI`, or else MLflow's own local store.
        run_name: By default the agent, the environment and the seed.
    """

    name = "mlflow"

    def __init__(
        self, experiment: str = "dopa", tracking_uri: str | None = None, run_name: str | None = None
    ) -> None:
        require_extra("mlflow", "MLflowLogger", "mlflow", "mlflow")
        super().__init__()
        self._experiment, self._tracking_uri, self._run_name = experiment, tracking_uri, run_name

    def connect(self, run: Run, earlier_id: str | None) -> Connection:
        with _CREATING:
            import mlflow

            client = mlflow.MlflowClient(self._tracking_uri)
            if not earlier_id:
                found = client.get_experiment_by_name(self._experiment)
                place = found.experiment_id if found else client.create_experiment(self._experiment)
                name = self._run_name or f"{run.title}, seed {run.seed}"
                earlier_id = client.create_run(place, run_name=name).info.run_id
        return _MLflowRun(client, earlier_id, run.hyperparameters)


class _MLflowRun:
    def __init__(self, client: Any, run_id: str, hyperparameters: dict[str, Any]) -> None:
        from mlflow.entities import Param, RunTag

        self._client, self.id = client, run_id
        given = {_key(name): str(value) for name, value in hyperparameters.items()}
        known = client.get_run(run_id).data.params
        client.update_run(run_id, status="RUNNING")
        client.log_batch(
            run_id,
            params=[Param(name, text) for name, text in given.items() if name not in known],
            # A parameter cannot change, so a resumed run's new value is a tag.
            tags=[
                RunTag(name, text) for name, text in given.items() if known.get(name, text) != text
            ],
        )

    def send(self, points: list[Point]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        metrics = [
            Metric(_key(name), float(value), now, point.env_steps)
            for point in points
            for name, value in point.metrics.items()
            if not isinstance(value, dict)
        ]
        self._client.log_batch(self.id, metrics)

    def close(self, outcome: Outcome) -> None:
        self._client.set_terminated(self.id, _STATUSES[outcome])


def _key(name: str) -> str:
    """In the characters that MLflow allows."""
    return re.sub(r"[^\w./ -]", "_", name)
