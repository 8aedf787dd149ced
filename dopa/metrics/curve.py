"""A run's learning curve as a picture. Pillow draws it: a plotting library is slow to import."""

import functools
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dopa.files import write_atomically

_WIDTH, _HEIGHT = 870, 480
_LEFT, _RIGHT, _TOP, _BOTTOM = 90, 800, 60, 420  # of the axes
_BLACK, _GREY = (0, 0, 0), (225, 225, 225)
_CURVES = {
    "train_average_return": ("Training", (31, 119, 180)),
    "eval_average_return": ("Evaluation", (255, 127, 14)),
}


def draw_curve(path: Path, title: str, records: list[dict[str, Any]]) -> None:
    canvas = ImageDraw.Draw(picture := Image.new("RGB", (_WIDTH, _HEIGHT), "white"))
    write = functools.partial(
        canvas.text, font=ImageFont.load_default(14), fill=_BLACK, anchor="ms"
    )
    curves = {
        name: np.array(points, float)
        for name in _CURVES
        if (points := [(x["env_steps"], x[name]) for x in records if x[name] is not None])
    }
    steps, returns = np.concatenate([*curves.values()]).T if curves else np.zeros((2, 1))
    across, up = _ticks(0, max(steps.max(), 5)), _ticks(returns.min(), returns.max())

    def place(points: Any) -> np.ndarray:
        xs = np.interp(points[:, 0], across[[0, -1]], (_LEFT, _RIGHT))
        ys = np.interp(points[:, 1], up[[0, -1]], (_BOTTOM, _TOP))
        return np.column_stack([xs, ys]).round().astype(np.int32)

    for tick, x in zip(across, np.linspace(_LEFT, _RIGHT, len(across), dtype=int), strict=True):
        canvas.line((x, _TOP, x, _BOTTOM), _GREY)
        write((x, _BOTTOM + 20), f"{tick:,.0f}")
    for tick, y in zip(up, np.linspace(_BOTTOM, _TOP, len(up), dtype=int), strict=True):
        canvas.line((_LEFT, y, _RIGHT, y), _GREY)
        write((_LEFT - 8, y), f"{tick:,.8g}", anchor="rm")
    write((_WIDTH // 2, 22), " ".join(title.split()))
    write(((_LEFT + _RIGHT) // 2, _HEIGHT - 14), "Agent steps")
    write((_LEFT, _TOP - 14), "Mean return")
    for number, name in enumerate(curves):
        (label, colour), pixels = _CURVES[name], place(curves[name])
        canvas.line(pixels.ravel().tolist(), colour, width=2)
        for pixel in pixels.tolist():
            canvas.circle(pixel, 3, colour)
        write((_RIGHT - 100 * number, _TOP - 14), label, fill=colour, anchor="rs")
    picture.save(content := io.BytesIO(), "PNG")
    write_atomically(path, content.getvalue())


def _ticks(low: float, high: float) -> np.ndarray:
    """A few round numbers, of which the first and last enclose the two."""
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-9):
        low, high = low - (margin := max(abs(low) / 10, 1)), high + margin
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(power * each for each in (1, 2, 5, 10) if power * each * 6 >= high - low)
    return step * np.arange(math.floor(low / step), math.ceil(high / step) + 1)
