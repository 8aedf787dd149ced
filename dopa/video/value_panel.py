"""A picture of an agent's values: for each action, a bar or the distribution of its return."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_WIDTH, _LABEL_WIDTH, _MARGIN, _HEADER = 400, 190, 12, 30
_BINS, _TALLEST_ROW, _MOST_ROWS = 33, 60, 18
_PAPER, _INK, _BAR, _BEST = (255, 255, 255), (51, 51, 51), (153, 153, 204), (255, 102, 0)
_FONT = ImageFont.load_default(13)


class ValuePanel:
    """The axis only ever widens, so that frames can be compared."""

    def __init__(self, action_names: Sequence[str]) -> None:
        self._names = action_names
        self._low = self._high = 0.0

    def draw(
        self,
        height: int,
        q_values: np.ndarray,
        legal: np.ndarray,
        distribution: tuple[np.ndarray, np.ndarray] | None,
    ) -> np.ndarray:
        """`distribution` is returns and their probabilities, each [actions, n]."""
        ranked = sorted(np.flatnonzero(legal).tolist(), key=lambda action: -q_values[action])
        shown = sorted(ranked[:_MOST_ROWS])
        values = q_values[shown] if distribution is None else distribution[0][shown]
        self._low = min(self._low, float(values.min()))
        self._high = max(self._high, float(values.max()), self._low + 1e-6)

        canvas = ImageDraw.Draw(picture := Image.new("RGB", (_WIDTH, height), _PAPER))
        _write(canvas, "Q-values" if distribution is None else "Return distribution", _MARGIN, 20)
        _write(canvas, f"{self._low:.3g}", _LABEL_WIDTH, 20)
        _write(canvas, f"{self._high:.3g}", _WIDTH - _MARGIN, 20, from_right=True)
        row_height = min((height - _HEADER - _MARGIN) // len(shown), _TALLEST_ROW)
        for row, action in enumerate(shown):
            top = _HEADER + row * row_height
            bottom, baseline = top + row_height - 4, top + row_height // 2 + 3
            colour = _BEST if action == ranked[0] else _BAR
            _write(canvas, self._names[action][:14], _MARGIN, baseline)
            _write(canvas, f"{q_values[action]:.4g}", _LABEL_WIDTH - 8, baseline, from_right=True)
            if distribution is None:
                left, right = sorted(map(self._x, (0, q_values[action])))
                canvas.rectangle((left, top, right, bottom), colour)
                continue
            returns, probabilities = (each[action] for each in distribution)
            is_fixed = np.ptp(distribution[0], axis=0).max() == 0  # a bin for each atom, then
            masses, edges = np.histogram(
                returns,
                len(returns) if is_fixed else _BINS,
                (self._low, self._high),
                weights=probabilities,
            )
            for mass, left, right in zip(masses / masses.max(), edges, edges[1:], strict=False):
                x, y = self._x(left), round(bottom - mass * (bottom - top))
                canvas.rectangle((x, y, max(self._x(right) - 1, x), bottom), colour)
        return np.asarray(picture)

    def _x(self, value: float) -> int:
        share = (float(value) - self._low) / (self._high - self._low)
        return round(_LABEL_WIDTH + share * (_WIDTH - _MARGIN - _LABEL_WIDTH))


def _write(canvas: Any, text: str, x: int, y: int, from_right: bool = False) -> None:
    canvas.text((x, y), text, _INK, _FONT, anchor="rs" if from_right else "ls")
