"""Loads a request's images and videos without holding up the event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from gateway.backends.openvino.media.data_url import is_data_url, read_data_url
from gateway.backends.openvino.media.fetch import download
from gateway.backends.openvino.messages import Loaded, Pixels
from gateway.backends.openvino.request.conversation import MediaPart
from gateway.config.openvino import MediaLimits
from gateway.errors import ClientError, Unfit

_DECODER_THREADS = 2  # The threads are few, since a decoded photo can take 250 MB.


class MediaLoader:
    def __init__(self, limits: MediaLimits) -> None:
        self._limits = limits
        self._decoders = ThreadPoolExecutor(_DECODER_THREADS, thread_name_prefix="media")

    async def load(self, parts: list[MediaPart], model: Loaded) -> tuple[list[Pixels], list[Pixels]]:
        """The images and the videos, loaded one file at a time."""
        if len(parts) > self._limits.max_items:
            message = f"A request may hold at most {self._limits.max_items} images and videos (`media.max_items`)."
            raise Unfit(message, param="messages")
        images: list[Pixels] = []
        videos: list[Pixels] = []
        for part in parts:
            same_kind = images if part.kind == "image" else videos
            try:
                same_kind.append(await self._load_one(part, model))
            except ClientError as error:
                message = f"{part.kind.capitalize()} {len(same_kind) + 1} cannot be used: {error.message}."
                raise ClientError(message, param="messages") from None
        return images, videos

    def close(self) -> None:
        self._decoders.shutdown(wait=False, cancel_futures=True)

    async def _load_one(self, part: MediaPart, model: Loaded) -> Pixels:
        downloaded = None if is_data_url(part.url) else await download(part.url, self._limits)
        return await asyncio.get_running_loop().run_in_executor(self._decoders, self._decode, part, downloaded, model)

    def _decode(self, part: MediaPart, downloaded: bytes | None, model: Loaded) -> Pixels:
        """Runs on a decoder thread. A data URL is read here too, because it can be tens of megabytes long."""
        data = read_data_url(part.url, self._limits) if downloaded is None else downloaded
        # The decoders are imported late because their libraries take 60 MB, which text never needs.
        if part.kind == "image":
            from gateway.backends.openvino.media.image import decode_image

            return decode_image(data, self._limits, model.image_budget)
        from gateway.backends.openvino.media.video import decode_video

        return decode_video(data, self._limits, model.video_budget)
