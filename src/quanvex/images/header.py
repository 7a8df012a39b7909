"""What is known of a file before decoding, and the limits that every format checks it against."""

from collections.abc import Sequence
from dataclasses import dataclass

from quanvex.errors import QuanvexError
from quanvex.images.intensity import Window

# Values of `Acquisition.by_product`.
LOCALISER = "localiser"
SCREEN_SAVE = "screen save"
SECONDARY_CAPTURE = "secondary capture"

# Per frame. Above a 64-megapixel photograph, and below the size at which Pillow starts to warn.
MAX_PIXELS = 80_000_000
# Per file, where the frames have to be in memory together: 512 x 512 x 3,800 slices, or 2 GB at 16 bits.
MAX_VOXELS = 1_000_000_000


class ImageError(QuanvexError):
    """A file that cannot be read as an image. The message gives the reason."""


@dataclass(frozen=True)
class Acquisition:
    """How an image was made, as far as its header tells."""

    modality: str = ""
    image_type: str = ""
    scanner: str = ""
    display_window: Window | None = None
    hounsfield: bool = False  # Its values are CT numbers, so a CT window applies to it.
    by_product: str = ""  # What it is if it may be no scan, such as "localiser" or "dose map".


@dataclass(frozen=True)
class Header:
    """A file's description. `width` and `height` are in pixels, as shown.

    A file that holds a whole data set has `labels` and `splits`, one for each `depth` frames. Those are a volume.
    """

    format: str
    width: int
    height: int
    frames: int = 1
    patient: str | None = None
    study: str | None = None
    labels: tuple[str, ...] | None = None
    splits: tuple[str, ...] | None = None
    acquisition: Acquisition = Acquisition()
    depth: int = 1
    series: str | None = None  # the ID of the stack of cross-sections that it belongs to
    position: tuple[float, float] = (0, 0)  # in that stack: along its normal, and then by the instance number


def check_size(width: int, height: int, frames: int = 1) -> None:
    """Refuse an image that is empty, or too large with `frames` frames in memory at once."""
    if min(width, height, frames) < 1:
        raise ImageError("the image has no pixels")
    if width * height > MAX_PIXELS:
        raise ImageError(f"{width:,} x {height:,} pixels is past the limit of {MAX_PIXELS:,}; shrink or tile it")
    if width * height * frames > MAX_VOXELS:
        raise ImageError(f"{width:,} x {height:,} x {frames:,} voxels is past the limit of {MAX_VOXELS:,}; split it")


def check_frames(frames: Sequence[int], count: int) -> None:
    """Refuse a frame number that a file of `count` frames lacks."""
    for frame in frames:
        if not 0 <= frame < count:
            held = "only #0" if count == 1 else f"#0 to #{count - 1}"
            raise ImageError(f"there is no frame #{frame}: the file has {held}")
