import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from gateway.backends.openvino.media.image import decode_image
from gateway.backends.openvino.media.resizing import fit
from gateway.backends.openvino.media.video import decode_video
from gateway.backends.openvino.messages import PixelBudget
from gateway.config.openvino import MediaLimits
from gateway.errors import ClientError
from tests.openvino.support import TINY

LIMITS = MediaLimits()


def array(pixels):
    return np.frombuffer(pixels.data, np.uint8).reshape(pixels.shape).astype(int)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def video(levels, container="mp4", codec="libx264", times=None, rotation=0, pixels="yuv420p", options=None):
    """Frames of 96x64 at 10 a second, each of one grey level but for a white top left corner."""
    file = io.BytesIO()
    with av.open(file, "w", container, options=options) as output:
        stream = output.add_stream(codec, rate=10, width=96, height=64, pix_fmt=pixels)
        stream.gop_size = 12
        if rotation:
            stream.set_display_rotation(rotation)
        for time, level in zip(times or range(len(levels)), levels, strict=True):
            picture = np.full((64, 96, 3), level, np.uint8)
            picture[:16, :16] = 255
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 10)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "colour"),
    [
        (saved(Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG"), (255, 255, 255)),
        (saved(Image.new("LA", (8, 8), (0, 128)), "PNG"), (127, 127, 127)),
        (saved(Image.new("P", (8, 8), 0), "GIF", transparency=0), (255, 255, 255)),
        (saved(Image.new("L", (8, 8), 90), "JPEG"), (90, 90, 90)),
        (saved(Image.new("I;16", (8, 8), 128 * 257), "PNG"), (128, 128, 128)),
        (saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"), (255, 0, 0)),
        (saved(Image.new("RGB", (8, 8), "blue"), "WEBP"), (0, 0, 255)),
        (saved(Image.new("RGB", (8, 8), "blue"), "AVIF"), (0, 0, 255)),
        ((TINY.parent / "red-on-its-side.heic").read_bytes(), (255, 0, 0)),
    ],
    ids=["alpha", "grey alpha", "palette", "grey", "16-bit", "cmyk", "webp", "avif", "heic"],
)
def test_images_become_rgb_on_white(data, colour):
    assert np.abs(array(decode_image(data, LIMITS, None)) - colour).max() <= 4


def test_photos_are_turned_upright_once():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert decode_image(saved(Image.new("RGB", (96, 64)), "JPEG", exif=exif), LIMITS, None).shape == (96, 64, 3)
    assert decode_image((TINY.parent / "red-on-its-side.heic").read_bytes(), LIMITS, None).shape == (96, 64, 3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_every_orientation_is_undone(kind):
    picture, exif = Image.frombytes("RGB", (4, 2), bytes(range(0, 240, 10))), Image.Exif()
    for exif[0x0112] in range(1, 9):
        data = saved(picture, kind, exif=exif)
        expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
        assert np.array_equal(array(decode_image(data, LIMITS, None)), expected)


def photo_on_its_side(kind, resolution_type=2, header=b"II*\0"):
    """Its XResolution should be of type 5, a fraction. Type 2 is text."""
    tags = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, resolution_type, 3, b"72")
    exif = b"Exif\0\0" + header + struct.pack("<IH", 8, 2) + tags + bytes(4)
    return saved(Image.new("RGB", (12, 8)), kind, exif=exif)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_malformed_exif_does_not_spoil_a_photo(kind):
    for resolution_type in range(14):
        assert decode_image(photo_on_its_side(kind, resolution_type), LIMITS, None).shape == (12, 8, 3)
    assert decode_image(photo_on_its_side(kind, header=b"junk"), LIMITS, None).shape == (8, 12, 3)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"<html>", "damaged"),
        ((TINY / "large.png").read_bytes()[:2000], "damaged"),
        (saved(Image.new("1", (1001, 1000)), "PNG"), "max_pixels"),
        (saved(Image.new("1", (500, 2)), "PNG"), "200 times"),
    ],
    ids=["html", "truncated", "large", "thin"],
)
def test_bad_images_are_refused(data, reason):
    with pytest.raises(ClientError, match=reason):
        decode_image(data, MediaLimits(max_pixels=10**6), None)


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"options": {"movflags": "frag_keyframe+empty_moov"}},
        {"container": "mov", "codec": "libx265", "pixels": "yuv420p10le"},
        {"container": "webm", "codec": "libvpx", "options": {"live": "1"}},
        {"container": "mpegts"},
        {"container": "avi", "codec": "mpeg4"},
    ],
    ids=["mp4", "fragmented mp4", "10-bit hevc", "webm without a duration", "mpeg-ts", "avi"],
)
def test_videos_are_sampled_evenly_twice_a_second(form):
    decoded = decode_video(video(range(0, 250, 5), **form), LIMITS, None)
    assert decoded.shape == (10, 64, 96, 3)
    assert np.abs(array(decoded)[:, 40, 60, 0] - np.linspace(0, 245, 10)).max() <= 7
    assert decoded.fps == pytest.approx(9 / 4.9)


def test_a_varying_frame_rate_is_sampled_by_time():
    decoded = decode_video(video([0] * 10 + [200] * 2, times=[*range(10), 30, 60]), MediaLimits(max_frames=3), None)
    assert list(array(decoded)[:, 40, 60, 0] > 100) == [False, True, True]


def test_a_portrait_video_is_turned_upright():
    frame = array(decode_video(video([0] * 4, rotation=-90), LIMITS, None))[0]
    assert frame.shape == (96, 64, 3)
    assert frame[4, -4, 0] > 200  # a quarter turn clockwise takes the top left to the top right


def test_the_pixel_budget_is_for_the_whole_video():
    decoded = decode_video(video([0] * 40), LIMITS, PixelBudget(step=16, min_pixels=1, max_pixels=8 * 48 * 32))
    assert decoded.shape == (8, 32, 48, 3)


def test_one_frame_is_a_video_too():
    assert decode_video(video([9]), LIMITS, None).shape == (1, 64, 96, 3)


def test_a_playlist_cannot_name_a_local_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.mp4").write_bytes(video([0] * 4))
    with pytest.raises(ClientError, match="not a video"):
        decode_video(b"ffconcat version 1.0\nfile private.mp4\n", LIMITS, None)


@pytest.mark.parametrize(
    ("limits", "reason"), [({"max_pixels": 100}, "max_pixels"), ({"timeout_s": 1e-9}, "timeout_s")]
)
def test_video_limits_are_named(limits, reason):
    with pytest.raises(ClientError, match=reason):
        decode_video(video([0] * 4), MediaLimits(**limits), None)


CLIP, PHOTO = video(range(0, 200, 10)), saved(Image.open(TINY / "small.png"), "JPEG", exif=Image.Exif())


@given(st.sampled_from([(decode_video, CLIP), (decode_image, PHOTO)]), st.floats(0, 1), st.binary(max_size=8))
def test_a_damaged_file_decodes_or_is_the_clients_error(case, where, noise):
    decode, data = case
    at = int(where * len(data))
    try:
        decoded = decode(data[:at] + noise + data[at + len(noise) :] if noise else data[:at], LIMITS, None)
    except ClientError:
        return
    assert len(decoded.data) == np.prod(decoded.shape)


@given(st.integers(100, 8000), st.integers(100, 8000), st.integers(1, 64))
def test_sizes_keep_to_the_budget(width, height, frames):
    width, height = fit(width, height, frames, LIMITS, PixelBudget(32, 4096, 25_165_824))
    assert width % 32 == height % 32 == 0
    assert 0 < width * height <= min(LIMITS.resize_pixels, 25_165_824 / frames)
