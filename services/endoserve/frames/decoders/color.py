"""Converts ICC-tagged, wide-gamut and HDR pixels to sRGB, on which the models are trained."""

import io
from functools import cache, lru_cache

import cv2
import numpy as np
from PIL import Image, ImageCms

from endoserve.arrays import Array
from endoserve.errors import BadInputError
from endoserve.frames.decoders.errors import convert_decode_errors

# Code points of ITU-T H.273. SD and HD primaries are close enough to sRGB to need no conversion.
BT2020_PRIMARIES = 9
_P3_XY = (0.680, 0.320), (0.265, 0.690), (0.150, 0.060)
_WIDE_PRIMARIES_XY = {
    BT2020_PRIMARIES: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    11: _P3_XY,
    12: _P3_XY,
}
_SRGB_XY = (0.640, 0.330), (0.300, 0.600), (0.150, 0.060)
_D65_XY = 0.3127, 0.3290
_XYZ_PRIMARIES = 10
_LINEAR, _PQ, _HLG = 8, 16, 18
_UNSUPPORTED_TRANSFERS = {9, 10, 17}  # logarithmic, and digital cinema

DISPLAY_GAMMA = 2.4  # ITU-R BT.1886
HDR_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408
_HLG_PEAK_NITS = 1000
_TONE_MAP_KNEE = 0.8
_MAX_LEVEL = 65535
_ICC_COLOR_SPACES = {"RGB": b"RGB ", "CMYK": b"CMYK"}


def apply_icc_profile(image: Image.Image, profile: bytes) -> Array:
    """Converts an RGB or CMYK image from the color space of `profile` to sRGB."""
    transform = _build_icc_transform(profile, image.mode)
    return np.asarray(transform.apply(image) if transform else image.convert("RGB"))


def convert_icc_to_srgb(rgb: Array, profile: bytes | None) -> Array:
    """Converts RGB pixels from the color space of `profile`, if any, to sRGB."""
    if not profile or not _build_icc_transform(profile, "RGB"):
        return rgb
    return apply_icc_profile(Image.fromarray(rgb), profile)


@lru_cache(maxsize=8)
def _build_icc_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Returns None if the profile is equivalent to sRGB, or describes another color model."""
    with convert_decode_errors("the ICC color profile is damaged"):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if profile[16:20] != _ICC_COLOR_SPACES[mode]:
            return None
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    if mode != "RGB":
        return transform
    grid = np.mgrid[30:256:45, 30:256:45, 30:256:45].reshape(3, 1, -1).T.astype(np.uint8)
    converted = np.asarray(transform.apply(Image.fromarray(grid)))
    return transform if np.abs(converted.astype(int) - grid).max() > 2 else None


def needs_conversion(primaries: int, transfer: int) -> bool:
    """Returns whether video with these H.273 code points differs visibly from sRGB."""
    if primaries == _XYZ_PRIMARIES or transfer in _UNSUPPORTED_TRANSFERS:
        raise BadInputError(
            f"the color space is not supported: primaries={primaries}, transfer={transfer}"
        )
    return primaries in _WIDE_PRIMARIES_XY or transfer in (_LINEAR, _PQ, _HLG)


def convert_video_to_srgb(rgb_16: Array, primaries: int, transfer: int) -> Array:
    """Converts 16-bit RGB with the given H.273 code points to 8-bit sRGB."""
    linear = _build_linearization_table(transfer)[rgb_16]
    if transfer == _HLG:  # the OOTF of ITU-R BT.2100, with a system gamma of 1.2
        luminance = linear @ np.array([0.2627, 0.6780, 0.0593], np.float32)
        linear *= (_HLG_PEAK_NITS / HDR_REFERENCE_WHITE_NITS * luminance**0.2)[..., None]
    is_hdr = transfer in (_PQ, _HLG)
    if is_hdr and primaries not in (1, *_WIDE_PRIMARIES_XY):
        primaries = BT2020_PRIMARIES
    if primaries in _WIDE_PRIMARIES_XY:
        to_xyz = _compute_xyz_matrix(_WIDE_PRIMARIES_XY[primaries])
        linear = cv2.transform(linear, np.linalg.solve(_compute_xyz_matrix(_SRGB_XY), to_xyz))
    if is_hdr:
        linear = _compress_highlights(linear)
    return np.asarray(_build_gamma_table()[(linear.clip(0, 1) * _MAX_LEVEL).astype(np.uint16)])


@cache
def _build_linearization_table(transfer: int) -> Array:
    signal = np.linspace(0, 1, _MAX_LEVEL + 1)
    if transfer == _PQ:  # SMPTE ST 2084
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        linear = 10_000 / HDR_REFERENCE_WHITE_NITS * ratio ** (1 / 0.1593017578125)
    elif transfer == _HLG:  # ITU-R BT.2100
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        linear = np.where(signal <= 0.5, signal**2 / 3, upper)
    else:
        linear = signal if transfer == _LINEAR else signal**DISPLAY_GAMMA
    return np.asarray(linear, np.float32)


@cache
def _build_gamma_table() -> Array:
    return np.rint(255 * np.linspace(0, 1, _MAX_LEVEL + 1) ** (1 / DISPLAY_GAMMA)).astype(np.uint8)


def _compute_xyz_matrix(primaries_xy: tuple[tuple[float, float], ...]) -> Array:
    columns = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries_xy, _D65_XY)]).T
    return np.asarray(columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3]))


def _compress_highlights(linear: Array) -> Array:
    """Maps values above the knee into [knee, 1), scaling the channels equally to preserve hue."""
    red, green, blue = cv2.split(linear)
    peak = np.maximum(cv2.max(red, cv2.max(green, blue)), _TONE_MAP_KNEE)
    excess, headroom = peak - _TONE_MAP_KNEE, 1 - _TONE_MAP_KNEE
    gain = (_TONE_MAP_KNEE + headroom * excess / (excess + headroom)) / peak
    return np.asarray(linear * gain[..., None])
