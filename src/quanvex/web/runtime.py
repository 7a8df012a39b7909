"""The files of ONNX Runtime Web, pinned by their checksums."""

import hashlib
import tarfile
from pathlib import Path

from quanvex.data.cache import cache_folder
from quanvex.data.downloads import download
from quanvex.errors import QuanvexError, option
from quanvex.files import file_digest, private_folder
from quanvex.progress import Reporter

PACKAGE = "onnxruntime-web@1.31.1"
ADDRESS = f"https://cdn.jsdelivr.net/npm/{PACKAGE}/dist"  # as in ONNX Runtime's manual

_CHECKSUMS = {
    "ort.wasm.min.mjs": "c21d9c326d453a4a61398270c804d5979e118540597cb0c07f7b3d64e6098234",
    "ort-wasm-simd-threaded.mjs": "30ed0b5cd1182ede931fea448afb567d4dc705ec957af09f108a2be5f770dac3",
    "ort-wasm-simd-threaded.wasm": "4b884c203b0fa48d057be3332c65513ff85aa3c5bddd6946acc0fab7ecda001d",
}
_HOW_TO_GET_IT = f"`npm pack {PACKAGE}` makes"


def runtime_files(package: Path | None, reporter: Reporter) -> dict[str, bytes]:
    """Return each file's content: from an npm package, as a folder or an archive, or else from a download."""
    if package is None:
        return {name: _downloaded(name, reporter) for name in _CHECKSUMS}
    try:
        if package.is_dir():
            files = {name: (package / "dist" / name).read_bytes() for name in _CHECKSUMS}
        else:
            with tarfile.open(package) as archive:
                members = {name: archive.extractfile(f"package/dist/{name}") for name in _CHECKSUMS}
                files = {name: member.read() if member else b"" for name, member in members.items()}
    except (OSError, KeyError, EOFError, tarfile.TarError) as error:
        raise QuanvexError(
            f"{package} is not the package {PACKAGE}. Give its folder, or the archive that {_HOW_TO_GET_IT}."
        ) from error
    for name, content in files.items():
        if hashlib.sha256(content).hexdigest() != _CHECKSUMS[name]:
            raise QuanvexError(f"{name} in {package} is not that of {PACKAGE}. Give the archive that {_HOW_TO_GET_IT}.")
    return files


def _downloaded(name: str, reporter: Reporter) -> bytes:
    path = private_folder(cache_folder("downloads") / PACKAGE) / name
    if not path.exists() or file_digest(path) != _CHECKSUMS[name]:
        otherwise = f"give the archive that {_HOW_TO_GET_IT} as {option('runtime')}"
        download(f"{ADDRESS}/{name}", f"sha256:{_CHECKSUMS[name]}", path, reporter, otherwise)
    return path.read_bytes()
