"""Loads a request's images and videos without holding up the event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from gateway.backends.openvino.media.fetch import download, read_data_url
from gateway.backends.openvino.messages import Loaded, Pixels
from gateway.backends.openvino.request.conversation import MediaPart
from gateway.config.openvino import MediaLimits
from gateway.errors import ClientError, Unfit


class MediaLoader:
    def __init__(self, limits: MediaLimits) -> None:
        self._limits = limits
        self._decoders = ThreadPoolExecutor(2, "media")  # few, since a decoded photo can take 250 MB

    async def load(self, parts: list[MediaPart], ready: Loaded) -> tuple[list[Pixels], list[Pixels]]:
        """The images and the videos, one file at a time."""
        if len(parts) > self._limits.max_items:
            message = f"A request may hold at most {self._limits.max_items} images and videos (`media.max_items`)."
            raise Unfit(message, param="messages")
        loaded: dict[str, list[Pixels]] = {"image": [], "video": []}
        for kind, url in parts:
            try:
                source = url if url[:5].lower() == "data:" else await download(url, self._limits)
                decoding = self._decoders.submit(self._decode, kind, source, ready)
                loaded[kind].append(await asyncio.wrap_future(decoding))
            except ClientError as error:
                message = f"{kind.capitalize()} {len(loaded[kind]) + 1} cannot be used: {error.message}."
                raise ClientError(message, param="messages") from None
        return loaded["image"], loaded["video"]

    def _decode(self, kind: str, source: str | bytes, ready: Loaded) -> Pixels:
        from gateway.backends.openvino.media import decoding  # its libraries take 60 MB, which text never needs

        data = read_data_url(source, self._limits) if isinstance(source, str) else source
        if kind == "image":
            return decoding.decode_image(data, self._limits, ready.image_budget)
        return decoding.decode_video(data, self._limits, ready.video_budget)

    def close(self) -> None:
        self._decoders.shutdown(wait=False, cancel_futures=True)
