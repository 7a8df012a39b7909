"""Walk a tree of folders, and list the images of a data set that is laid out as class folders."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePath

from quanvex.data.entries import Entry, Listing
from quanvex.data.layouts import Chain, read_layout
from quanvex.data.masks import find_masks
from quanvex.errors import QuanvexError, listing
from quanvex.images import ImageError, content_digest, header_beside, is_image

DICOMDIR = "DICOMDIR"  # the index of a disc

_LITTER = re.compile(r"\..*|~\$.*|__MACOSX|@eaDir|\$RECYCLE\.BIN|System Volume Information|Thumbs\.db", re.IGNORECASE)
# A file with such a name that holds no image is damaged, and must be reported rather than passed over.
_IMAGE_NAME = re.compile(
    r".*\.(png|jpe?g|tiff?|bmp|webp|hei[cf]|avif|gif|dcm|dicom|ima|nii|jp2|p[gp]m|nrrd|mha)(\.gz)?", re.IGNORECASE
)
_BESIDE_A_DISCS_SCANS = re.compile(r".*viewer.*|ihe_pdi|html?|web|help|resources?|plugins?|.*\.app", re.IGNORECASE)
_DEEPEST_TWIN = 3  # folders below the root


def walk(root: Path) -> Iterator[Path]:
    """Yield every file below `root`, through links too, except hidden files and what operating systems leave."""

    def fail(error: OSError) -> None:
        raise QuanvexError(f"Cannot read the folder {error.filename}: {error.strerror}.")

    for folder, folders, files in os.walk(root, onerror=fail, followlinks=True):
        here = Path(folder)
        if folders:
            ancestors = {path.resolve() for path in [here, *here.parents]}  # A link to one of these would be a loop.
            wanted = [name for name in folders if not _LITTER.fullmatch(name)]
            if DICOMDIR in map(str.upper, files):
                wanted = [name for name in wanted if not _BESIDE_A_DISCS_SCANS.fullmatch(name)]
            folders[:] = sorted(name for name in wanted if (here / name).resolve() not in ancestors)
        yield from (here / name for name in sorted(files) if not _LITTER.fullmatch(name))


def seems_image(path: Path) -> bool:
    """Say whether a file is named like an image or holds one."""
    return bool(_IMAGE_NAME.fullmatch(path.name)) or is_image(path)


def children(folder: Path) -> list[Path]:
    """Return what a folder holds, except hidden files and what operating systems leave."""
    return sorted(path for path in folder.iterdir() if not _LITTER.fullmatch(path.name))


def image_files(root: Path) -> list[Path]:
    """Return every file below `root` that seems to be an image."""
    return list(filter(seems_image, walk(root)))


def read_folders(root: Path, classes: Collection[str] = ()) -> Listing:
    """List the images in class folders. Any outside a class get no label. `classes` are a stored run's."""
    files = {path: path.relative_to(root) for path in walk(root)}
    images: dict[Path, PurePath] = {path: name for path, name in files.items() if seems_image(path)}
    names = _without_nested_twins(images)
    masks = find_masks({path: name.as_posix() for path, name in names.items()})
    # The folders on a disc say nothing of a class or a patient.
    discs = {name.parts[:-1] for name in files.values() if name.name.upper() == DICOMDIR}
    chains = {path: _down_to_a_disc(name.parts[:-1], discs) for path, name in names.items() if path not in masks}
    if not chains:
        raise QuanvexError(f"{root} holds no image. It needs one subfolder per class, or a table called labels.csv.")
    layout = read_layout(root, set(chains.values()), classes)
    entries = [Entry(names[path].as_posix(), path, **layout.places[chain]._asdict()) for path, chain in chains.items()]
    source = Listing(entries, hints=layout.hints)
    source.left_out("look like masks", (names[path] for path in masks))
    source.left_out("also lie one folder further up", (images[path] for path in images.keys() - names.keys()))
    others = (path for path in files.keys() - images.keys() if path.name.upper() != DICOMDIR)
    source.left_out("are not images", (files[path] for path in others if not header_beside(path)))
    return source


def _down_to_a_disc(chain: Chain, discs: Collection[Chain]) -> Chain:
    return next((chain[:depth] for depth in range(len(chain)) if chain[:depth] in discs), chain)


def _without_nested_twins(names: dict[Path, PurePath]) -> dict[Path, PurePath]:
    """Leave out a folder all of whose images also lie one level up, as an archive that was unpacked inside itself."""
    by_folder = defaultdict(list)
    for path, name in names.items():
        for depth in range(1, min(len(name.parts) - 1, _DEEPEST_TWIN + 1)):
            by_folder[name.parts[:depth]].append(path)
    paths, twins = {name.parts: path for path, name in names.items()}, set()
    for folder, files in by_folder.items():
        outer = {path: paths.get(folder[:-1] + names[path].parts[len(folder) :]) for path in files}
        pairs = [[path, twin] for path, twin in outer.items() if twin]
        if 2 * len(pairs) > len(files) and all(map(are_twins, pairs)):
            if others := [names[path] for path, twin in outer.items() if not twin]:
                raise QuanvexError(
                    f"{'/'.join(folder)} repeats the folder above it, but also holds {listing(others, 3)}. Remove one "
                    "of the two copies, or give the inner one as DATA."
                )
            twins.update(files)
    return {path: name for path, name in names.items() if path not in twins}


def are_twins(paths: Sequence[Path]) -> bool:
    """Say whether these are files with the very same content."""
    try:
        return len({path.stat().st_size for path in paths}) == 1 and len(set(map(content_digest, paths))) == 1
    except (ImageError, OSError):
        return False
