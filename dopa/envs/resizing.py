"""Resizing images of bytes to exactly what OpenCV's INTER_AREA gives, on which Atari scores rest.

Its rounding decides a few pixels of most frames, so the sums here have its precision and order.
"""

import math

import numpy as np

_NEGLIGIBLE = 1e-3  # a share of a pixel
_ONE = 2048  # in the fixed-point weights for enlarging


class Resizer:
    """For images of one shape, [height, width] or [height, width, channels]."""

    def __init__(self, shape: tuple[int, ...], size: tuple[int, int]) -> None:
        (height, width), self._shape = shape[:2], (*size, *shape[2:])
        if height < size[0] or width < size[1]:
            self._combine, taps = _interpolate, _enlarging_taps
        elif height % size[0] or width % size[1]:
            self._combine, taps = _average, _shrinking_taps
        else:
            self._resize = self._average_blocks
            return
        self._resize, channels = self._resize_changes, math.prod(shape[2:])
        self._rows, self._row_weights = taps(height, size[0])
        columns, weights = taps(width, size[1])
        self._columns = (columns[..., None] * channels + np.arange(channels)).ravel()
        self._column_weights = weights.repeat(channels, axis=1)
        self._earlier = np.zeros((height, width * channels), np.uint8)
        self._narrowed = np.zeros((height, size[1] * channels), weights.dtype)
        self._resized = np.zeros((size[0], size[1] * channels), np.uint8)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        return self._resize(image).astype(np.uint8).reshape(self._shape)

    def _resize_changes(self, image: np.ndarray) -> np.ndarray:
        """A game changes few rows, so only those are redone."""
        image, weights = image.reshape(self._earlier.shape), self._column_weights
        has_changed = (image != self._earlier).any(1)
        old, new = has_changed.nonzero()[0], has_changed[self._rows].any(0).nonzero()[0]
        self._earlier[old] = rows = image.take(old, 0)
        parts = rows.take(self._columns, 1).reshape(len(rows), *weights.shape) * weights
        self._narrowed[old] = parts.sum(1, weights.dtype)
        parts = self._narrowed.take(self._rows.take(new, 1), 0)
        self._resized[new] = self._combine(parts, self._row_weights.take(new, 1)[..., None])
        return self._resized

    def _average_blocks(self, image: np.ndarray) -> np.ndarray:
        height, width = self._shape[:2]
        blocks = image.reshape(height, len(image) // height, width, image.shape[1] // width, -1)
        sums = blocks.sum((1, 3), np.int32)
        if blocks.shape[1::2] == (2, 2):
            return (sums + 2) >> 2
        return (sums.astype(np.float32) * np.float32(1 / math.prod(blocks.shape[1::2]))).round()


def _average(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.rint((rows * weights).sum(0))


def _interpolate(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (((rows >> 4) * weights >> 16).sum(0) + 2) >> 2


def area_weights(old: int, new: int) -> np.ndarray:
    """[new, old]: the share that each old pixel has in each new one, of which there are no more."""
    scale = 1 / (new / old)
    starts, pixels = scale * np.arange(new)[:, None], np.arange(old)
    overlaps = np.minimum(starts + scale, pixels + 1) - np.maximum(starts, pixels)
    shares = overlaps / np.minimum(scale, old - starts)
    return np.where(overlaps > _NEGLIGIBLE, shares, 0).astype(np.float32)


def _shrinking_taps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """The old pixels behind each new one, and their weights: each [taps, new]."""
    weights = area_weights(old, new)
    pixels = (weights > 0).argmax(1) + np.arange(np.count_nonzero(weights, 1).max())[:, None]
    inside = pixels.clip(max=old - 1)
    return inside, weights[np.arange(new), inside] * (pixels < old)


def _enlarging_taps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    first = np.floor(np.arange(new) * (1 / (new / old))).astype(int)
    beyond = (np.arange(1, new + 1) - (first + 1) * (new / old)).astype(np.float32)
    share = np.where((beyond > 0) & (first < old - 1), beyond % 1, 0)
    weights = (_ONE * np.stack([1 - share, share])).round().astype(np.int32)
    return np.stack([first, first + 1]).clip(max=old - 1), weights
