"""Samples a video into upright RGB frames at the size that the model takes.

Timestamps here are in the ticks of the video's own time base, unless a name ends in `_s`.
"""

import io
import math
import time
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import av
from PIL import Image

from gateway.backends.openvino.media.limits import require_dimensions
from gateway.backends.openvino.media.resizing import FrameSize, fit, min_tokens
from gateway.backends.openvino.messages import PixelBudget, Pixels
from gateway.config.openvino import MediaLimits
from gateway.errors import ClientError

SAMPLES_PER_S = 2  # Qwen's own processor samples at this rate.
MIN_SAMPLES = 4
_ROUNDING_SLACK = 1e-6  # The slack lets a duration of 4.9999999 s count as 5 s.
# Only self-contained formats are opened, because a playlist could name local files or URLs.
_OPEN_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,ogg,flv,gif", "protocol_whitelist": "none"}
_NOT_A_VIDEO = "it is damaged, or not a video in MP4, MOV, WebM, MKV, AVI, MPEG, Ogg, FLV or GIF"


def decode_video(data: bytes, limits: MediaLimits, budget: PixelBudget | None) -> Pixels:
    video = _VideoFile(data, limits)
    frames = []
    size: FrameSize | None = None
    try:
        timeline = video.scan()
        count = timeline.sample_count(limits.max_frames)
        for frame in video.frames_at(timeline.spread(count), timeline):
            image = Image.fromarray(frame.to_ndarray(format="rgb24")).rotate(frame.rotation, expand=True)
            if size is None:
                size = fit(image.width, image.height, count, limits, budget)
            frames.append(image.resize(size, Image.Resampling.BICUBIC).tobytes())
    except av.FFmpegError:
        raise ClientError(_NOT_A_VIDEO) from None
    if size is None:
        raise ClientError(_NOT_A_VIDEO)

    while len(frames) < count:  # The last packets of a file that was cut short may give no frames.
        frames.append(frames[-1])
    return Pixels(
        shape=(count, size.height, size.width, 3),
        data=b"".join(frames),
        min_tokens=math.ceil(count / 2) * min_tokens(size, budget),
        fps=(count - 1) / timeline.span_s if timeline.span_s else 1,
    )


@dataclass(frozen=True)
class _VideoTimeline:
    frame_times: list[int]  # The times are in ascending order.
    key_frame_times: list[int]
    span_s: float  # The span runs from the first frame to the last.

    def sample_count(self, max_frames: int) -> int:
        frames = len(self.frame_times)
        duration_s = self.span_s * frames / max(1, frames - 1)  # The last frame is shown for a while too.
        wanted = max(int(duration_s * SAMPLES_PER_S + _ROUNDING_SLACK), MIN_SAMPLES)
        return min(wanted, max_frames, frames)

    def spread(self, count: int) -> list[int]:
        """The frames nearest to evenly spaced moments. They differ from every n-th frame when the frame rate varies."""
        first = self.frame_times[0]
        span = self.frame_times[-1] - first
        return [self._nearest_frame(first + span * index / max(1, count - 1)) for index in range(count)]

    def is_needed(self, packet_time: int, frame_time: int) -> bool:
        """Whether a packet must be decoded on the way to a frame. Those before the frame's key frame need not be."""
        keys_so_far = bisect_right(self.key_frame_times, frame_time)
        if keys_so_far <= 1:
            return True
        key_frame_time = self.key_frame_times[keys_so_far - 1]
        # The clock restarts in MPEG streams that were joined, for example.
        clock_was_reset = key_frame_time <= self.key_frame_times[0]
        return clock_was_reset or packet_time >= key_frame_time

    def _nearest_frame(self, moment: float) -> int:
        after = bisect_left(self.frame_times, moment)
        neighbours = self.frame_times[max(0, after - 1) : after + 1]
        return min(neighbours, key=lambda frame_time: abs(frame_time - moment))


class _VideoFile:
    """The file is read twice: once for its timeline, and once for the chosen frames. One deadline covers both."""

    def __init__(self, data: bytes, limits: MediaLimits) -> None:
        self._data = data
        self._limits = limits
        self._deadline = time.monotonic() + limits.timeout_s

    def scan(self) -> _VideoTimeline:
        """Reads every packet without decoding it, because a browser's recording has no duration in its header."""
        with self._open() as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise ClientError("it has no video track that can be decoded")
            require_dimensions(stream.width, stream.height, self._limits)
            frame_times = []
            key_frame_times = []
            for packet in container.demux(stream):
                self._require_time_left()
                if not packet.size:
                    continue
                if not packet.is_discard:  # Phones trim a clip by marking frames as discarded.
                    frame_times.append(_timestamp(packet))
                if packet.is_keyframe:
                    key_frame_times.append(_timestamp(packet))
            if not frame_times:
                raise ClientError("it has no frames")
            frame_times.sort()
            span_s = float((frame_times[-1] - frame_times[0]) * stream.time_base)
            return _VideoTimeline(frame_times, key_frame_times, span_s)

    def frames_at(self, times: list[int], timeline: _VideoTimeline) -> Iterator[av.VideoFrame]:
        pending = deque(times)
        with self._open() as container:
            stream = container.streams.best("video")
            # The size may change in mid-stream, so the decoder gets a limit too, with room for its own padding.
            stream.codec_context.options = {"max_pixels": str(2 * self._limits.max_pixels)}
            stream.thread_type = "AUTO"
            for packet in container.demux(stream):
                self._require_time_left()
                # The last packet is empty, and flushes the decoder.
                if packet.size and not timeline.is_needed(_timestamp(packet), pending[0]):
                    continue
                for frame in packet.decode():
                    while _timestamp(frame) >= pending[0]:
                        yield frame
                        pending.popleft()
                        if not pending:
                            return

    def _open(self) -> Any:
        return av.open(io.BytesIO(self._data), "r", container_options=_OPEN_OPTIONS, metadata_errors="ignore")

    def _require_time_left(self) -> None:
        if time.monotonic() > self._deadline:
            raise ClientError(f"decoding it took over {self._limits.timeout_s:g} s (`media.timeout_s`)")


def _timestamp(packet_or_frame: Any) -> int:
    """When it is shown, or else when it is decoded. AVI, for one, stores only the latter."""
    if packet_or_frame.pts is not None:
        return int(packet_or_frame.pts)
    return int(packet_or_frame.dts or 0)
