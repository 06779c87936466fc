"""Reading and writing videos, a frame at a time. Frames are float32 RGB, with white at 1."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float
lazy import av
lazy from av import VideoFormat, VideoFrame, VideoStream
lazy from av.container import InputContainer
lazy from av.error import FFmpegError
lazy from av.stream import Disposition

from pgm_vision.io.atomic import open_atomically
from pgm_vision.io.pictures import (
    Picture,
    list_pictures,
    quantised,
    read_picture,
    require_one_size,
    scaled,
)

Frame = Float[np.ndarray, "height width 3"]
MOST_PIXELS = 2**26  # in one frame
DEFAULT_RATE = 25.0
# Only containers that hold their own data: a playlist would have FFmpeg open what it names.
_READ = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,gif,apng,yuv4mpegpipe,ivf,h264,hevc"
_STATE_THEIR_LENGTH = {"mov", "matroska", "avi"}
# Without B-frames, uneven times also give the right durations.
_H264 = "libx264", {"preset": "veryfast", "crf": "18", "bf": "0"}
_VP9 = "libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "24", "b": "0"}
_WRITE = {
    ".mp4": ("mp4", _H264),
    ".m4v": ("mp4", _H264),
    ".mov": ("mov", _H264),
    ".mkv": ("matroska", _H264),
    ".webm": ("webm", _VP9),
}
VIDEO_SUFFIXES = tuple(_WRITE)
_TICK = Fraction(1, 120_000)  # divides the frame time of every common rate, 29.97 included


@dataclass(frozen=True)
class Video:
    """Frames that are decoded afresh on each pass. A file's `count` is only an estimate."""

    shape: tuple[int, int]
    count: int | None
    rate: float
    _decode: Callable[[], Iterator[tuple[float, str, Frame]]] = field(repr=False)
    depth: type[np.unsignedinteger] = np.uint8  # that holds a file's values

    def __iter__(self) -> Iterator[Frame]:
        return (frame for _, frame in self.timed())

    def timed(self) -> Iterator[tuple[float, Frame]]:
        """Each frame once, after its time in seconds. Times start at 0 and always rise."""
        first = None
        for seconds, name, frame in self._decode():
            first = first or (name, frame)
            require_one_size("frames", first, (name, frame))
            yield seconds, frame


def read_video(path: str | os.PathLike[str]) -> Video:
    """A video file, or a folder of frames. Only the first frame is decoded now."""
    path, depth = Path(path).absolute(), np.uint8
    if path.is_dir():
        paths = list_pictures(path)
        count, rate, decode = len(paths), DEFAULT_RATE, partial(_folder_frames, paths)
    else:
        with _opened(path) as (container, stream):
            rate = float(stream.average_rate or stream.guessed_rate or DEFAULT_RATE)
            count = stream.frames or round((container.duration or 0) / 1e6 * rate) or None
            depth = np.uint16 if _is_deep(stream.codec_context.format) else depth
        decode = partial(_file_frames, path, rate)
    for _, _, frame in decode():
        return Video((frame.shape[0], frame.shape[1]), count, rate, decode, depth)
    raise ValueError(f"{path} holds no frames: it may be damaged or cut short.")


class VideoWriter:
    """Writes in the format of the suffix. The file appears only if the `with` block succeeds.

    Players need even sizes, so an odd height or width has its last row or column repeated.
    """

    def __init__(self, path: str | os.PathLike[str], rate: float | Fraction) -> None:
        self._path, self._rate = Path(path), float(rate)
        if self._path.suffix.lower() not in _WRITE:
            raise ValueError(f"Cannot write {path}: a video's suffix is one of {' '.join(_WRITE)}.")
        if not 0.001 <= self._rate <= 1 / _TICK:
            raise ValueError(f"Cannot write {path} at {rate} frames a second.")
        self._first: Picture | None = None
        self._seconds = -1 / self._rate

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._stream = self._stack.enter_context(self._encoder())
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def write(self, frame: Picture, seconds: float | None = None) -> None:
        """Add a grey or RGB frame, by default 1 / rate after the one before."""
        frame = np.asarray(frame, np.float32)
        if frame.ndim < 2 or frame.shape[2:] not in {(), (3,)} or not frame.size:
            raise ValueError(f"A frame must be grey or RGB, but its shape is {frame.shape}.")
        seconds = self._seconds + 1 / self._rate if seconds is None else float(seconds)
        if not 0 <= seconds < math.inf or _ticks(seconds) <= _ticks(self._seconds):
            raise ValueError(f"Times must rise from 0 or later, but a frame is at {seconds} s.")
        pixels = quantised(_rgb(frame), np.uint8)
        pixels = np.pad(pixels, [(0, len(frame) % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")
        if self._first is None:
            self._first = frame
            codec = self._stream.codec_context
            codec.height, codec.width = pixels.shape[:2]
        require_one_size("frames", ("the first", self._first), ("a later one", frame))
        converted = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
            format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
        )
        converted.pts, converted.time_base, self._seconds = _ticks(seconds), _TICK, seconds
        self._encode(converted)

    @contextmanager
    def _encoder(self) -> Iterator[VideoStream]:
        kind, (name, options) = _WRITE[self._path.suffix.lower()]
        tags = dict.fromkeys(("colorspace", "color_primaries", "color_trc"), "bt709")
        rate = Fraction(self._rate).limit_denominator(1001)
        try:
            with open_atomically(self._path) as file, av.open(file, "w", kind) as container:
                stream: Any = container.add_stream(name, rate, options | tags)
                codec = stream.codec_context
                codec.pix_fmt, codec.thread_type = "yuv420p", "AUTO"
                stream.time_base = codec.time_base = _TICK
                yield stream
                if self._first is None:
                    raise ValueError(f"Cannot write {self._path}: there are no frames.")
                self._encode(None)
        except FFmpegError as error:
            raise OSError(f"Cannot write {self._path}: {error.strerror}.") from error

    def _encode(self, frame: VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = _ticks(1 / self._rate)  # or the last frame would last no time
            self._stream.container.mux(packet)  # pyright: ignore[reportAttributeAccessIssue]


def _folder_frames(paths: list[Path]) -> Iterator[tuple[float, str, Frame]]:
    for index, path in enumerate(paths):
        picture = read_picture(path)
        _require_within_limit(path, *picture.shape[:2])
        yield index / DEFAULT_RATE, path.name, _rgb(picture)


def _file_frames(path: Path, rate: float) -> Iterator[tuple[float, str, Frame]]:
    with _opened(path) as (container, stream):
        start, seconds = None, -1 / rate
        for index, frame in enumerate(_whole(container, stream, rate)):
            _require_within_limit(path, frame.height, frame.width)
            stamp = frame.time or 0.0
            start = stamp if start is None else start
            # Raw streams have no times, and joined ones start theirs again.
            seconds = stamp - start if stamp - start > seconds else seconds + 1 / rate
            deep = _is_deep(frame.format)
            pixels = frame.to_ndarray(
                format="rgb48le" if deep else "rgb24", src_color_range=frame.color_range
            )
            upright = np.rot90(pixels, round(frame.rotation / 90))
            yield seconds, f"frame {index} of {path.name}", scaled(upright)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file or a folder.")
    options = {"format_whitelist": _READ, "protocol_whitelist": "file"}
    try:
        with av.open(f"file:{path}", "r", container_options=options) as container:
            cover = Disposition.attached_pic
            stream = next((s for s in container.streams.video if cover not in s.disposition), None)
            if stream is None or stream.codec_context is None:
                raise ValueError(f"{path} has no video stream that can be decoded.")
            _require_within_limit(path, stream.codec_context.height, stream.codec_context.width)
            stream.codec_context.thread_type = "AUTO"
            yield container, stream
    except PermissionError:
        raise
    except (FFmpegError, EOFError) as error:
        raise ValueError(
            f"{path} is not a video of a kind that can be read, or is damaged or cut short."
        ) from error


def _whole(container: InputContainer, stream: VideoStream, rate: float) -> Iterator[VideoFrame]:
    """A stream's frames, or EOFError where FFmpeg would conceal damage or stop early in silence."""
    packets, end = 0, 0.0
    for packet in container.demux():  # sound too: the stated length is that of the longest stream
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None:
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream is stream:
            packets += packet.size > 0
            frames = stream.decode(packet)
            if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                raise EOFError
            yield from frames
    # AVI states its length only as a count of ticks.
    stated = max((container.duration or 0) / 1e6, stream.frames * (stream.time_base or 0))
    states = container.format.name.split(",")[0] in _STATE_THEIR_LENGTH
    if states and not 0 < stream.frames <= packets and end < stated - max(0.2, 2 / rate):
        raise EOFError


def _is_deep(pixels: VideoFormat | None) -> bool:
    return pixels is not None and any(component.bits > 8 for component in pixels.components)


def _require_within_limit(path: Path, height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise ValueError(
            f"{path} is {width}×{height}, above the limit of {MOST_PIXELS:,} pixels a frame."
        )


def _rgb(picture: Picture) -> Frame:
    return picture if picture.ndim == 3 else np.stack([picture] * 3, axis=-1)


def _ticks(seconds: float) -> int:
    return round(seconds / _TICK)
