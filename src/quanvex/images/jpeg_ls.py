"""JPEG-LS for pydicom through imagecodecs, which has wheels for every Python. pydicom asks for these three names."""

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner

DECODER_DEPENDENCIES = dict.fromkeys(uid.JPEGLSTransferSyntaxes, ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(stream: bytes, runner: DecodeRunner) -> bytes:
    """Return a frame's pixels with each one's colours together, and tell the runner of that layout."""
    pixels = imagecodecs.jpegls_decode(stream)
    if pixels.ndim == 3:
        runner.set_option("planar_configuration", 0)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return pixels.tobytes()
