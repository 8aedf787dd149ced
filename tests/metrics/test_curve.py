import cv2
import numpy as np
import pytest

from dopa.metrics.curve import _ticks, draw_curve


@pytest.mark.parametrize(
    ("low", "high", "ticks"),
    [
        (0, 50_000_000, [0, 1e7, 2e7, 3e7, 4e7, 5e7]),
        (-20.6, 17.2, [-30, -20, -10, 0, 10, 20]),
        (0.11, 0.19, [0.1, 0.12, 0.14, 0.16, 0.18, 0.2]),
        (0, 0, [-1, -0.5, 0, 0.5, 1]),
    ],
)
def test_ticks_are_round_and_enclose_the_values(low, high, ticks):
    assert _ticks(low, high).tolist() == pytest.approx(ticks)


def test_points_lie_where_the_axes_say(tmp_path):
    records = [
        {"env_steps": steps, "train_average_return": train, "eval_average_return": evaluation}
        for steps, train, evaluation in [(10, None, 0), (25, 50, None), (50, 100, 20)]
    ]
    draw_curve(tmp_path / "curve.png", "$x^ é", records)
    picture = cv2.imread(str(tmp_path / "curve.png"))
    # The axes span 90 to 800 across for 0 to 50 steps, and 420 to 60 for returns of 0 to 100.
    assert picture[240, 445].tolist() == picture[60, 800].tolist() == [180, 119, 31]
    assert picture[420, 232].tolist() == picture[348, 800].tolist() == [14, 127, 255]
    draw_curve(tmp_path / "curve.png", "No episode has ended", [])
    assert np.ptp(cv2.imread(str(tmp_path / "curve.png")), axis=-1).max() == 0
