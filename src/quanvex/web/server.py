"""A server for looking at a site on this machine."""

import functools
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from quanvex.errors import QuanvexError
from quanvex.web import INDEX, MARK

LOOPBACK = "127.0.0.1"


class _Handler(SimpleHTTPRequestHandler):
    # A system's own table may lack these, and a browser runs no module of another type.
    extensions_map = {  # noqa: RUF012
        ".js": "text/javascript",
        ".mjs": "text/javascript",
        ".wasm": "application/wasm",
        ".webmanifest": "application/manifest+json",
    }

    def send_head(self) -> Any:
        # Another site's name could be made to point here, and its scripts would then read the model.
        if self.headers.get("Host", "").partition(":")[0] not in (LOOPBACK, "localhost"):
            self.send_error(HTTPStatus.FORBIDDEN)
            return None
        return super().send_head()

    def log_message(self, format: str, *arguments: Any) -> None:
        """Print nothing for a request."""


def server_for(folder: Path, port: int) -> ThreadingHTTPServer:
    """Return a server on loopback that has yet to be started. With the port 0, the system picks one."""
    if not ((folder / MARK).exists() and (folder / INDEX).is_file()):
        raise QuanvexError(f"{folder} is no exported page. Make one with `quanvex export RUN --web DIR`.")
    try:
        return ThreadingHTTPServer((LOOPBACK, port), functools.partial(_Handler, directory=folder))
    except (OSError, OverflowError) as error:
        raise QuanvexError(f"Cannot listen on port {port}: {error}. Choose another with --port.") from error
