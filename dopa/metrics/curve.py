"""A run's learning curve as a picture.

OpenCV draws it, which Atari needs anyway, so that training takes no plotting library.
"""

import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from dopa.files import write_atomically

_WIDTH, _HEIGHT = 870, 480
_LEFT, _RIGHT, _TOP, _BOTTOM = 90, 800, 60, 420  # of the axes
_BLACK, _GREY = (0, 0, 0), (225, 225, 225)
_CURVES = {  # colours are blue, green, red
    "train_average_return": ("Training", (180, 119, 31)),
    "eval_average_return": ("Evaluation", (14, 127, 255)),
}


def draw_curve(path: Path, title: str, records: list[dict[str, Any]]) -> None:
    picture = np.full((_HEIGHT, _WIDTH, 3), 255, np.uint8)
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
        cv2.line(picture, (x, _TOP), (x, _BOTTOM), _GREY)
        _write(picture, f"{tick:,.0f}", x, _BOTTOM + 20)
    for tick, y in zip(up, np.linspace(_BOTTOM, _TOP, len(up), dtype=int), strict=True):
        cv2.line(picture, (_LEFT, y), (_RIGHT, y), _GREY)
        _write(picture, f"{tick:,.8g}", _LEFT - 8, y + 5, anchor=1)
    _write(picture, title, _WIDTH // 2, 22)
    _write(picture, "Agent steps", (_LEFT + _RIGHT) // 2, _HEIGHT - 14)
    _write(picture, "Mean return", _LEFT, _TOP - 14)
    for number, name in enumerate(curves):
        (label, colour), pixels = _CURVES[name], place(curves[name])
        cv2.polylines(picture, [pixels], False, colour, 2, cv2.LINE_AA)
        for pixel in pixels.tolist():
            cv2.circle(picture, pixel, 3, colour, cv2.FILLED, cv2.LINE_AA)
        _write(picture, label, _RIGHT - 100 * number, _TOP - 14, anchor=1, colour=colour)
    write_atomically(path, cv2.imencode(".png", picture)[1].tobytes())


def _ticks(low: float, high: float) -> np.ndarray:
    """A few round numbers, of which the first and last enclose the two."""
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-9):
        low, high = low - (margin := max(abs(low) / 10, 1)), high + margin
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(power * each for each in (1, 2, 5, 10) if power * each * 6 >= high - low)
    return step * np.arange(math.floor(low / step), math.ceil(high / step) + 1)


def _write(
    picture: np.ndarray, text: str, x: int, y: int, anchor: float = 0.5, colour: Any = _BLACK
) -> None:
    """`anchor` is the share of the text that lies left of x."""
    font = cv2.FONT_HERSHEY_SIMPLEX, 0.5
    (width, _), _ = cv2.getTextSize(text, *font, 1)
    cv2.putText(picture, text, (int(x - anchor * width), int(y)), *font, colour, 1, cv2.LINE_AA)
