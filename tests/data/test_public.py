import functools
import hashlib
import http.server
import threading
import zipfile

import pytest
from scans import save_all

import quanvex as qx
from quanvex.data.cache import cache_folder
from quanvex.data.dataset import load_dataset
from quanvex.data.public import PUBLIC_SETS, PublicSet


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
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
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
    assert load_dataset("tiny").fingerprint == dataset.fingerprint


@pytest.mark.parametrize(("suffix", "message"), [("", "arrived with the MD5"), (".gone", "Cannot download.*404")])
def test_a_failed_download_leaves_nothing(served, monkeypatch, suffix, message):
    offer(monkeypatch, served[1] + suffix, "0" * 32)
    with pytest.raises(qx.QuanvexError, match=message):
        load_dataset("tiny")
    assert {path.name for path in (cache_folder("downloads") / "tiny").iterdir()} <= {".lock"}
