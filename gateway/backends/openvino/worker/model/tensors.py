"""Token ids and pixels as OpenVINO's tensors."""

from typing import Any

import numpy as np
import openvino as ov
import openvino_genai as genai

from gateway.backends.openvino.messages import GenerationJob, Pixels


def token_tensor(ids: list[int]) -> Any:
    return ov.Tensor(np.array([ids], np.int64))


def media_arguments(job: GenerationJob) -> dict[str, Any]:
    """The keyword arguments with which a vision pipeline takes a job's images and videos."""
    return {
        "images": [_pixel_tensor(image) for image in job.images],
        "videos": [_pixel_tensor(video) for video in job.videos],
        "videos_metadata": [_video_metadata(video) for video in job.videos],
    }


def _pixel_tensor(pixels: Pixels) -> Any:
    read_only = np.frombuffer(pixels.data, np.uint8).reshape(pixels.shape)
    return ov.Tensor(read_only.copy())


def _video_metadata(video: Pixels) -> Any:
    """The frames are sampled already, so the pipeline is told to take all of them."""
    metadata = genai.VideoMetadata()
    metadata.fps = video.fps
    metadata.frames_indices = list(range(video.frames))
    return metadata
