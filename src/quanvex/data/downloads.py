"""Fetch a file whose checksum is known."""

import logging
import math
import shutil
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from quanvex.errors import QuanvexError
from quanvex.files import private_folder
from quanvex.progress import Reporter

_MEGABYTE = 1 << 20
_TIMEOUT_SECONDS = 60  # of silence from the server


def download(address: str, checksum: str, path: Path, reporter: Reporter, otherwise: str) -> None:
    """Download a file, which appears at `path` only when it is whole and has the `checksum`, such as "md5:...".

    `otherwise` says what the user can do with a file that they have fetched another way.
    """
    import pooch
    import requests

    # The folder is hidden, so that what a killed process leaves in it is not read as part of the data set.
    staging = private_folder(path.parent / ".downloading")
    try:
        with closing(_ProgressBar(reporter, f"{path.name}, MB")) as bar, _silenced(pooch.get_logger()):
            downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=_MEGABYTE, timeout=_TIMEOUT_SECONDS)
            pooch.retrieve(address, checksum, fname=path.name, path=staging, downloader=downloader)
        (staging / path.name).replace(path)
    except (requests.RequestException, ValueError) as error:  # pooch raises ValueError for a wrong checksum.
        raise QuanvexError(
            f"Cannot download {address} ({error}). Check the connection and try again, "
            f"or fetch it another way and {otherwise}."
        ) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


class _ProgressBar:
    """Shows a download through a `Reporter`. pooch expects these members, which are those of a tqdm bar."""

    def __init__(self, reporter: Reporter, description: str) -> None:
        self.total = 0  # bytes; pooch sets it before the first update
        self._steps = self._track(reporter, description)

    def _track(self, reporter: Reporter, description: str) -> Generator[int, None, None]:
        megabytes = math.ceil(self.total / _MEGABYTE)
        yield from reporter.track(range(megabytes), description, megabytes)

    def update(self, size: int) -> None:
        """Advance by one chunk, which is a megabyte."""
        next(self._steps, None)

    def reset(self) -> None:
        """Do nothing: pooch calls this just before its last update, which completes the bar."""

    def close(self) -> None:
        self._steps.close()


@contextmanager
def _silenced(logger: logging.Logger) -> Iterator[None]:
    """Drop a logger's messages for a while. pooch's would be printed even when the user asks for quiet."""
    was_disabled = logger.disabled
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = was_disabled
