import cv2
import numpy as np
import pytest

from dopa.envs.resizing import Resizer, area_weights


@pytest.mark.parametrize("shape", [(210, 160), (250, 160), (500, 500, 3), (400, 600, 3), (7, 9, 1)])
def test_every_pixel_is_opencvs(shape):
    random = np.random.default_rng(0)
    for side in 1, 10, 36, 42, 50, 64, 80, 84, 100, 105, 160, 200, 224, 250, 640:
        resize, image = Resizer(shape, (side, side)), np.zeros(shape, np.uint8)
        for share in 1, 0.1, 0:  # of the rows that change
            rows = random.random(len(image)) < share
            image[rows] = random.integers(0, 256, shape, np.uint8)[rows]
            expected = cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)
            np.testing.assert_array_equal(
                resize(image).reshape(expected.shape), expected, str(side)
            )


@pytest.mark.parametrize(
    ("old", "new"), [(84, 42), (84, 84), (84, 9), (210, 42), (13, 5), (84, 28)]
)
def test_the_weights_are_opencvs(old, new):
    expected = cv2.resize(np.eye(old, dtype=np.float32), (old, new), interpolation=cv2.INTER_AREA)
    np.testing.assert_array_equal(area_weights(old, new), expected)
