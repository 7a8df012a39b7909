import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from threadpoolctl import threadpool_limits

import quanvex as qx
from quanvex.cli import main
from quanvex.data.phantoms import draw_phantoms
from quanvex.machine import collect_garbage_rarely
from quanvex.web.runtime import PACKAGE

# Tests run side by side, so idle threads would only take each other's time. Those about threads ask for more.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["LOKY_MAX_CPU_COUNT"] = "1"
threadpool_limits(1, "blas")
torch.set_num_threads(1)


def pytest_collection_finish():
    """The imported libraries hold millions of objects, which the garbage collector need not visit again and again."""
    gc.freeze()
    collect_garbage_rarely()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QUANVEX_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("QUANVEX_TEST_DATA"):
        pytest.skip("QUANVEX_TEST_DATA is not set")
    return Path(os.environ["QUANVEX_TEST_DATA"])


@pytest.fixture(scope="session")
def gpu():
    """The device that the tests of a GPU use. QUANVEX_TEST_DEVICE may name another than the first."""
    if "QUANVEX_TEST_DEVICE" not in os.environ and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return os.environ.get("QUANVEX_TEST_DEVICE", "cuda")


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """The label table of 18 patients with 3 slices each. Do not change it or its images."""
    return draw_phantoms(tmp_path_factory.mktemp("phantoms"), patients=18, slices=3, size=32)


@pytest.fixture(scope="session")
def quick():
    """Arguments of `qx.train` for a run that takes a moment, and writes no pages."""
    return {
        "model": "hqcnn",
        "settings": {"image_size": 16, "epochs": 2},
        "folds": 3,
        "seeds": [0],
        "quiet": True,
        "report": False,
    }


@pytest.fixture(scope="session")
def study(phantoms, quick, tmp_path_factory):
    """A finished run with two seeds, and its pages. Copy it before changing it."""
    return qx.train(phantoms, out=tmp_path_factory.mktemp("study") / "run", **quick | {"seeds": [0, 1], "report": True})


@pytest.fixture
def without_exported_figures(monkeypatch):
    """Write exported figures as empty files, for tests that look at none: each PDF takes a third of a second."""
    monkeypatch.setattr("quanvex.reporting.exports.saved", lambda figure, kind: b"")


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the command line in this process. Any exception but an exit fails the test, as a traceback should."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["quanvex", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        code = stopped.value.code
        return SimpleNamespace(ok=not code, out=out, err=err + (code if isinstance(code, str) else ""))

    return run


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """Settings for a very small timm network, with seeded weights in a local file."""
    import timm
    from safetensors.torch import save_file

    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_file(timm.create_model("test_resnet").state_dict(), path)
    return {"backbone": "test_resnet", "weights": path, "image_size": 32, "front_epochs": 1, "epochs": 2}


@pytest.fixture(scope="session")
def web_runtime(tmp_path_factory):
    """The npm archive of ONNX Runtime Web."""
    folder = tmp_path_factory.mktemp("npm")
    subprocess.run([shutil.which("npm"), "pack", "--silent", PACKAGE], cwd=folder, check=True)
    return next(folder.glob("*.tgz"))
