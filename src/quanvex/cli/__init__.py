"""The `quanvex` command. Commands import what they need when they run, so that help appears at once."""

import ctypes
import platform
import sys

from quanvex.cli.commands import app
from quanvex.errors import QuanvexError


def _keep_freed_memory() -> None:
    """By default glibc returns a freed tensor to the system, and each training step pays to have it paged in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 256 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)


def main() -> None:
    _keep_freed_memory()
    try:
        app()
    except QuanvexError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}.")
