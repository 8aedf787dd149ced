"""A run's learning curve as a picture."""

import functools
import io
from pathlib import Path
from typing import Any

from dopa.files import write_atomically


def draw_curve(path: Path, title: str, records: list[dict[str, Any]]) -> None:
    (figure := _figure()).clear()
    figure.subplots_adjust(0.13, 0.12, 0.97, 0.92)  # an automatic layout draws it all twice
    axes = figure.add_subplot(xlabel="Agent steps", ylabel="Mean return")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    for label, name in ("Training", "train_average_return"), ("Evaluation", "eval_average_return"):
        if points := [
            (each["env_steps"], each[name]) for each in records if each[name] is not None
        ]:
            axes.plot(*zip(*points, strict=True), marker=".", label=label)
            axes.legend()
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    write_atomically(path, picture.getvalue())


@functools.cache
def _figure() -> Any:
    """One for all, since a dropped figure's pixels wait for a full garbage collection."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg  # slow to import
    from matplotlib.figure import Figure  # unlike pyplot, it needs no display

    return FigureCanvasAgg(Figure(figsize=(7, 4))).figure
