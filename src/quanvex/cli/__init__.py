"""The `quanvex` command. Commands import what they need when they run, so that help appears at once."""

import sys

from quanvex.cli.commands import app
from quanvex.errors import QuanvexError, on_the_command_line
from quanvex.machine import collect_garbage_rarely, keep_freed_memory


def main() -> None:
    keep_freed_memory()
    collect_garbage_rarely()
    with on_the_command_line():
        try:
            app()
        except Exception as error:
            sys.exit(f"Error: {_explain(error)}")


def _explain(error: Exception) -> str:
    """Say what the user can mend. Any other error is a fault of ours, and keeps its traceback."""
    from quanvex.models.trust import blame

    in_user_code = blame(error)
    if in_user_code:
        return in_user_code
    if isinstance(error, QuanvexError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
    raise error
