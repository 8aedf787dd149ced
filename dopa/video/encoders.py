"""Turning frames into a file, without keeping them all in memory."""

import fractions
import io
import tempfile
from typing import Any, BinaryIO, Protocol

import cramjam
import numpy as np
from PIL import GifImagePlugin, Image

_FRAMES_BEFORE_PALETTE = 30  # many Atari games start in other colours
_FASTEST_GIF = 50  # frames a second; browsers slow down anything faster
_AS_BEFORE = 255  # a GIF's transparent colour


class Encoder(Protocol):
    def add(self, picture: np.ndarray) -> None: ...

    def finish(self) -> None: ...

    def close(self) -> None: ...


class H264:
    def __init__(self, file: BinaryIO, frames_per_second: float) -> None:
        import av

        self._container, self._frames = av.open(file, "w", format="mp4"), 0
        self._to_frame, self.close = av.VideoFrame.from_ndarray, self._container.close
        rate = fractions.Fraction(frames_per_second).limit_denominator(100)
        self._stream: Any = self._container.add_stream(
            "libx264", rate, {"preset": "veryfast"}, pix_fmt="yuv420p"
        )

    def add(self, picture: np.ndarray) -> None:
        if not self._frames:
            self._stream.codec_context.height, self._stream.codec_context.width = picture.shape[:2]
        frame = self._to_frame(picture, format="rgb24")
        frame.pts, self._frames = self._frames, self._frames + 1
        self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._container.mux(self._stream.encode())
        self._container.close()


class AV1:
    """Pillow writes an animated AVIF, which is an MP4 in all but a few names."""

    def __init__(self, file: BinaryIO, frames_per_second: float) -> None:
        self._file, self._frames_per_second = file, frames_per_second
        self._frames = _FramesOnDisk()
        self.add, self.close = self._frames.add, self._frames.spool.close

    def finish(self) -> None:
        if self._frames.n_frames == 1:  # one frame would be written as a still picture
            self._frames.repeat_last()
        times = np.arange(self._frames.n_frames + 1) * 1000 / self._frames_per_second
        durations = np.diff(times.round()).astype(int).tolist()
        self._frames.seek(0)
        options = {"quality": 70, "speed": 10, "range": "limited", "autotiling": False}
        self._frames.save(
            content := io.BytesIO(), "AVIF", save_all=True, duration=durations, **options
        )
        self._file.write(_as_mp4(bytearray(content.getvalue())))


class _FramesOnDisk(Image.Image):
    """An animation that reads a frame when Pillow seeks it."""

    is_animated = True

    def __init__(self) -> None:
        super().__init__()
        self.spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._places: list[tuple[int, int]] = []  # each frame's start and length

    @property
    def n_frames(self) -> int:
        return len(self._places)

    def add(self, picture: np.ndarray) -> None:
        self._mode, self._size = "RGB", picture.shape[1::-1]
        start = self.spool.tell()
        self._places.append((start, self.spool.write(cramjam.zstd.compress(picture.tobytes(), 1))))

    def repeat_last(self) -> None:
        self._places.append(self._places[-1])

    def seek(self, frame: int) -> None:
        if frame >= self.n_frames:
            raise EOFError
        (start, length), self._frame = self._places[frame], frame
        self.spool.seek(start)
        pixels = bytes(cramjam.zstd.decompress(self.spool.read(length)))
        self.im = Image.frombytes("RGB", self.size, pixels).im

    def tell(self) -> int:
        return self._frame


def _as_mp4(avif: bytearray) -> bytearray:
    """Renames the brands, the box with the cover picture, and the kind of the track."""
    length = int.from_bytes(avif[:4])
    avif[8:length] = b"isom\0\0\0\0av01" + b"isom" * ((length - 20) // 4)
    avif[length + 4 : length + 8] = b"free"
    track = avif.index(b"pict", avif.index(b"mdhd", length + int.from_bytes(avif[length:][:4])))
    avif[track : track + 4] = b"vide"
    return avif


class Gif:
    """With one palette throughout, it stores only what changes from frame to frame."""

    def __init__(self, file: BinaryIO, frames_per_second: float) -> None:
        self._file, self._frames_per_second = file, min(frames_per_second, _FASTEST_GIF)
        self._waiting: list[np.ndarray] = []
        self._frames = 0

    def add(self, picture: np.ndarray) -> None:
        self._waiting.append(picture)
        if self._frames or len(self._waiting) == _FRAMES_BEFORE_PALETTE:
            self._write_waiting()

    def finish(self) -> None:
        self._write_waiting()
        self._file.write(b";")

    def close(self) -> None:
        self._waiting.clear()

    def _write_waiting(self) -> None:
        for picture in self._waiting:
            if not self._frames:
                self._palette, self._shown = _palette_for(self._waiting[-1]), np.array(_AS_BEFORE)
            image = Image.fromarray(picture).quantize(
                palette=self._palette, dither=Image.Dither.NONE
            )
            if not self._frames:
                self._file.writelines(
                    GifImagePlugin.getheader(image.copy(), info={"loop": 0, "optimize": False})[0]
                )
            indices = np.asarray(image)
            changes = np.where(indices == self._shown, np.uint8(_AS_BEFORE), indices)
            start, end = (round(100 * (self._frames + x) / self._frames_per_second) for x in (0, 1))
            options: Any = {
                "duration": 10 * (end - start),
                "transparency": _AS_BEFORE,
                "disposal": 1,
            }
            self._file.writelines(GifImagePlugin.getdata(Image.fromarray(changes), **options))
            self._shown, self._frames = indices, self._frames + 1
        self._waiting.clear()


def _palette_for(picture: np.ndarray) -> Image.Image:
    """The picture's main colours, and a cube of others for whatever appears later."""
    colours, counts = np.unique(picture.reshape(-1, 3), axis=0, return_counts=True)
    cube = 51 * np.indices((6, 6, 6)).reshape(3, -1).T
    palette = Image.new("P", (1, 1))
    palette.putpalette(np.concatenate([colours[np.argsort(-counts)[:39]], cube]).ravel().tolist())
    return palette
