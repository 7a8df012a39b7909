import functools
import hashlib
import http.server
import socket
import threading
import zipfile

import pooch
import pytest
from scans import save_all

import quanvex as qx
from quanvex.data.cache import cache_folder
from quanvex.data.loading import load_dataset
from quanvex.data.public import PUBLIC_SETS, PublicSet, fetch
from quanvex.data.samples import Samples
from quanvex.progress import QUIET, Reporter


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serves files. An address that ends in .cut or .stalled gets only the start of a promised 3 MB."""

    def do_GET(self):
        if not self.path.endswith((".cut", ".stalled")):
            super().do_GET()
            return
        self.send_response(200)
        self.send_header("Content-Length", str(3 << 20))
        self.end_headers()
        self.wfile.write(bytes(3 << 19))
        if self.path.endswith(".stalled"):
            self.rfile.read(1)  # It returns when the client hangs up.

    def log_message(self, *arguments):
        pass


@pytest.fixture
def served(tmp_path, monkeypatch):
    """An archive, and its address on a server on loopback."""
    monkeypatch.setenv("QUANVEX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    names = ["a/1.png", "b/1.png"]
    save_all(tmp_path, names)
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for name in names:
            archive.write(tmp_path / name, name)
    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield tmp_path / "set.zip", f"http://127.0.0.1:{server.server_port}/set.zip"
        server.shutdown()


def offer(monkeypatch, address, md5):
    monkeypatch.setitem(PUBLIC_SETS, "tiny", PublicSet("A. Author, CC0.", {"set.zip": (address, md5)}))


def test_a_set_is_downloaded_once_and_credited(served, monkeypatch):
    archive, address = served
    offer(monkeypatch, address, hashlib.md5(archive.read_bytes()).hexdigest())
    dataset = load_dataset("tiny")
    assert dataset.classes == ["a", "b"]
    assert "Data: A. Author, CC0." in dataset.notes
    archive.unlink()
    assert Samples.of(load_dataset("tiny")).fingerprint == Samples.of(dataset).fingerprint


def left_in_cache():
    return {path.name for path in (cache_folder("downloads") / "tiny").iterdir()} - {".lock"}


@pytest.mark.parametrize("quiet", [True, False])
@pytest.mark.parametrize(
    ("suffix", "reason"),
    [("", "MD5.*expected .*0{32} but got"), (".gone", "404"), (".cut", "IncompleteRead"), (".stalled", "timed out")],
)
def test_a_failed_download_leaves_nothing(served, monkeypatch, suffix, reason, quiet):
    if suffix == ".stalled":
        monkeypatch.setattr("quanvex.data.downloads._TIMEOUT_SECONDS", 0.2)
    offer(monkeypatch, served[1] + suffix, "0" * 32)
    with pytest.raises(qx.QuanvexError, match=f"Cannot download.*{reason}.*try again"):
        fetch("tiny", Reporter(quiet=quiet))
    assert not left_in_cache()


def test_a_refused_connection_is_a_failed_download(served, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        offer(monkeypatch, f"http://127.0.0.1:{not_listening.getsockname()[1]}/set.zip", "0" * 32)
        with pytest.raises(qx.QuanvexError, match=r"Cannot download.*try again"):
            load_dataset("tiny")
    assert not left_in_cache()


@pytest.mark.parametrize("quiet", [True, False])
def test_a_download_is_private_and_reports_only_through_the_reporter(served, monkeypatch, capsys, quiet):
    archive, address = served
    content = bytes(5 << 19)
    archive.write_bytes(content)
    monkeypatch.setitem(PUBLIC_SETS, "tiny", PublicSet("", {"set.npz": (address, hashlib.md5(content).hexdigest())}))
    logged = []
    monkeypatch.setattr(pooch.get_logger(), "callHandlers", logged.append)
    folder = fetch("tiny", Reporter(quiet=quiet))
    shown = capsys.readouterr().err
    if quiet:
        assert not shown
    else:
        assert "set.npz, MB" in shown and "3/3" in shown
    assert not logged
    assert left_in_cache() == {"set.npz"}
    assert [path.stat().st_mode & 0o077 for path in (folder, folder / "set.npz")] == [0, 0]


def test_what_is_in_the_cache_is_not_downloaded_again_unless_it_is_damaged(served, monkeypatch):
    archive, address = served
    md5 = hashlib.md5(archive.read_bytes()).hexdigest()
    files = {"part.zip": (address + ".gone", md5), "whole.npz": (address + ".gone", md5), "bad.npz": (address, md5)}
    monkeypatch.setitem(PUBLIC_SETS, "tiny", PublicSet("", files))
    folder = cache_folder("downloads") / "tiny"
    folder.mkdir()
    (folder / ".part.zip.unpacked").touch()
    (folder / "whole.npz").write_bytes(archive.read_bytes())
    (folder / "bad.npz").write_bytes(b"damaged")
    assert fetch("tiny", QUIET) == folder
    assert (folder / "bad.npz").read_bytes() == archive.read_bytes()
