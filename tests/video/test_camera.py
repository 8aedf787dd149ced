import sys

import av
import numpy as np
import pytest
from PIL import Image

import dopa
from dopa.video.value_panel import ValuePanel
from dopa.video.writer import VideoWriter
from tests.support.runs import small, toy, train

UNTRAINED = ["Runner.num_iterations = 1", "Runner.training_steps = 1"]


def frames(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.mark.parametrize(
    ("agent", "name", "width"),
    [("implicit_quantile", "a.gif", 1000), ("ppo", "new/a.MP4", 600)],
)
def test_the_first_episode_is_filmed_and_scores_as_it_would(tmp_path, agent, name, width):
    policy = dopa.load_policy(train(tmp_path, *small(agent), *UNTRAINED))
    returns = policy.evaluate(2, video=tmp_path / name)
    assert returns == policy.evaluate(2)
    filmed = frames(tmp_path / name)
    assert len(filmed) == returns[0] + 1 and filmed[0].shape == (400, width, 3)
    assert (filmed[0] != filmed[-1]).any()


def test_what_cannot_be_filmed_is_refused(tmp_path):
    with pytest.raises(dopa.DopaError, match=r"End it in \.mp4 or \.gif"):
        VideoWriter(tmp_path / "a.avi", 30)
    policy = dopa.load_policy(train(tmp_path, *small("ppo", toy("Counter")), *UNTRAINED))
    with pytest.raises(dopa.DopaError, match="cannot be filmed"):
        policy.evaluate(1, video=tmp_path / "a.gif")


def test_a_gif_keeps_colours_and_an_unfinished_one_replaces_nothing(tmp_path):
    picture = np.full((8, 8, 3), (144, 72, 17), np.uint8)
    for finishes in True, False:
        writer = VideoWriter(tmp_path / "a.gif", 15)
        writer.write(picture * finishes)
        if finishes:
            writer.finish()
        writer.close()
    assert [path.name for path in tmp_path.iterdir()] == ["a.gif"]
    np.testing.assert_array_equal(Image.open(tmp_path / "a.gif").convert("RGB"), picture)


@pytest.mark.parametrize(("name", "codec"), [("a.gif", "gif"), ("a.mp4", "h264"), ("a.mp4", "av1")])
@pytest.mark.parametrize("count", [1, 45])
def test_ffmpeg_reads_the_frames_back_at_their_pace(tmp_path, monkeypatch, name, codec, count):
    pictures = np.full((count, 48, 64, 3), (144, 72, 17), np.uint8)
    for index, picture in enumerate(pictures):
        picture[16:32, index : index + 16] = 0, 255, 51
    with monkeypatch.context() as patch:
        if codec == "av1":
            patch.setitem(sys.modules, "av", None)
        writer = VideoWriter(tmp_path / name, 15)
    for picture in pictures:
        writer.write(picture)
    writer.finish()
    writer.close()
    errors = np.abs(np.array(frames(tmp_path / name))[:count].astype(int) - pictures)
    assert errors.mean((1, 2, 3)).max() <= (0 if codec == "gif" else 4)
    with av.open(tmp_path / name) as container:
        assert [each.codec.canonical_name for each in container.streams] == [codec]
        assert count == 1 or container.duration == pytest.approx(3e6, rel=0.03)


def test_bars_are_in_proportion_and_only_legal_actions_have_one():
    legal = np.array([True, False, True])
    panel = ValuePanel(["a", "b", "c"]).draw(400, np.array([1.0, 9.0, 2.0]), legal, None)
    lengths = [(panel[row, 190:] != 255).any(-1).sum() for row in (50, 110, 170)]
    assert lengths == pytest.approx([99, 198, 0], abs=1)
