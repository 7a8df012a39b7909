"""The `quanvex` command. Commands import what they need when they run, so that help appears at once."""

import sys

from quanvex.cli.commands import app
from quanvex.errors import QuanvexError
from quanvex.memory import keep_freed_memory


def main() -> None:
    keep_freed_memory()
    try:
        app()
    except QuanvexError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}.")
