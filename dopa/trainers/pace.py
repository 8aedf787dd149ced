"""How long recent steps took."""

import collections

_MOST_PIECES = 1024


class Pace:
    def __init__(self) -> None:
        self._pieces: collections.deque[tuple[int, float]] = collections.deque(maxlen=_MOST_PIECES)

    def count(self, steps: int, seconds: float) -> None:
        self._pieces.append((steps, seconds))

    @property
    def seconds_per_step(self) -> float | None:
        """It leaves out the slowest twentieth of the pieces, which have compiled or waited."""
        pieces = sorted(self._pieces, key=lambda piece: piece[1])[: len(self._pieces) * 19 // 20]
        steps = sum(piece[0] for piece in pieces)
        return sum(piece[1] for piece in pieces) / steps if steps else None
