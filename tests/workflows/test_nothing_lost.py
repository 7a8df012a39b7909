"""Edits are never replaced, damage is never taken for a result, and a run follows its data."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scans import save, texture

import quanvex as qx
from quanvex.data.loading import load_dataset
from quanvex.outputs import Outputs
from quanvex.study.executors import Executor

QUICK = [
    "--model",
    "hqcnn",
    "--set",
    "image_size=16",
    "--set",
    "epochs=2",
    "--folds",
    "3",
    "--seeds",
    "0",
    "--no-report",
]


@pytest.fixture
def run(study, tmp_path):
    return shutil.copytree(study.path, tmp_path / "run")


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("predict {run} {data} --out {out}/p.csv", "{out}/p.csv"),
        ("predict {run} {image} --out {out}/p.csv --heatmaps {out}/maps", "{out}/maps/00001-phantom001_1.png.heat.png"),
        ("evaluate {run} {data} --out {out}", "{out}/evaluation.csv"),
        ("inspect {data} --out {out}", "{out}/images.csv"),
        ("train {data} --out {run} " + " ".join(QUICK), "{run}/predictions.csv"),
        ("report {run}", "{run}/report/1-hqcnn/methods.txt"),
        ("circuit ring --qasm {out}/ring.qasm", "{out}/ring.qasm"),
    ],
    ids=lambda text: text.split()[0],
)
def test_an_edited_output_is_never_replaced(run, phantoms, tmp_path, command, line, output, without_exported_figures):
    places = {
        "run": run,
        "data": phantoms,
        "out": tmp_path / "out",
        "image": phantoms.parent / "images/phantom001_1.png",
    }
    arguments, path = [word.format(**places) for word in line.split()], tmp_path / output.format(**places)
    assert command(*arguments).ok
    written = path.read_bytes()
    path.write_bytes(written + b"mine\n")
    assert f"{path.name} was edited" in command(*arguments).err
    assert path.read_bytes() == written + b"mine\n"
    path.write_bytes(written)
    assert command(*arguments).ok


def test_an_output_without_a_record_is_kept_aside_unless_it_has_a_column_more(tmp_path):
    outputs = Outputs(tmp_path)
    for text in ("first", "second"):
        (tmp_path / "methods.txt").write_text(text)
        outputs.write("methods.txt", "new")
        (tmp_path / ".quanvex-written").unlink()
    assert sorted(path.read_text() for path in (tmp_path / "earlier").iterdir()) == ["first", "second"]
    (tmp_path / "p.csv").write_text("image,status,mine\n")
    with pytest.raises(qx.QuanvexError, match="was edited"):
        outputs.write("p.csv", "image,status\n")
    assert outputs.write("p.csv", "image,other\n").read_text() == "image,other\n"


def test_a_kill_before_the_file_is_written_leaves_it_replaceable(tmp_path, monkeypatch):
    outputs = Outputs(tmp_path)
    outputs.write("a.txt", "one")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("quanvex.outputs.write", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        outputs.write("a.txt", "two")
    assert outputs.write("a.txt", "three").read_text() == "three"


@pytest.mark.parametrize("edited", [False, True])
def test_a_file_edited_during_a_run_poisons_no_cache(study, phantoms, quick, tmp_path, monkeypatch, edited):
    monkeypatch.setenv("QUANVEX_CACHE", str(tmp_path / "cache"))
    data, start = shutil.copytree(phantoms.parent, tmp_path / "data"), Executor.run
    image = data / "images/phantom000_0.png"
    with monkeypatch.context() as patch:
        change = (lambda: save(image, texture(0, 32))) if edited else image.touch
        patch.setattr(Executor, "run", lambda *arguments: (change(), start(*arguments)))
        if edited:
            with pytest.raises(qx.QuanvexError, match=r"phantom000_0\.png was changed while"):
                qx.train(data, out=tmp_path / "first", **quick)
        else:
            qx.train(data, out=tmp_path / "first", **quick)
    again = qx.train(phantoms, out=tmp_path / "second", **quick).predictions
    np.testing.assert_array_equal(again.filter(like="p_"), study.predictions.query("seed == 0").filter(like="p_"))


def zero_the_end(path):
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content[:-40] + bytes(40))


def test_zeroed_files_are_named_and_made_again(run, study, phantoms, quick, command):
    for path in [*run.glob("*/*.safetensors"), run / "tasks/thumbnails.npy"]:
        zero_the_end(path)
    for line in (["report", run], ["predict", run, phantoms, "--out", run.parent / "p.csv"]):
        assert "is missing or damaged" in command(*line).err
    pd.testing.assert_frame_equal(qx.train(phantoms, out=run, **quick).predictions, study.predictions)
    pd.testing.assert_frame_equal(qx.load(run).predict(phantoms), qx.load(study.path).predict(phantoms))


def test_a_run_resumes_after_its_data_moved(phantoms, quick, tmp_path):
    table = pd.read_csv(phantoms)

    def with_paths_in(folder):
        table.assign(image=f"{folder}/" + table["image"]).to_csv(folder / "labels.csv", index=False)
        return folder

    first = qx.train(with_paths_in(shutil.copytree(phantoms.parent, tmp_path / "old")), out=tmp_path / "run", **quick)
    new = (tmp_path / "old").rename(tmp_path / "new")
    assert qx.train(new, out=first.path, dry_run=True, **quick).tasks == 0
    assert qx.train(with_paths_in(new), out=first.path, dry_run=True, **quick).tasks == 0
    assert load_dataset(new).images["image"][0].startswith(str(new))
    assert qx.evaluate(first.path, new, out=tmp_path / "scores", quiet=True).results["held_out"]


def test_a_run_keeps_its_splits_when_other_copies_are_found(run, phantoms, quick, monkeypatch):
    monkeypatch.setattr("quanvex.data.groups.find_copies", lambda thumbnails, _: np.arange(len(thumbnails)) // 4 % 40)
    assert qx.train(phantoms, out=run, dry_run=True, **quick).tasks == 0


def test_kernels_compile_where_no_cache_can_be_written():
    script = """
from numba.core import caching
caching._CacheLocator.ensure_cache_path = lambda _: open('/no/such/folder/file', 'w')
import quanvex.nn
from quanvex.engines.kernels.compiling import cached_jit
import colorsys
print(cached_jit()(colorsys.rgb_to_yiq)(0.0, 0.0, 0.0))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "(0.0, 0.0, 0.0)\n", done.stderr


def test_a_damaged_result_of_another_experiment_is_mended_too(run, study, phantoms, quick):
    for path in run.glob("tasks/*.safetensors"):
        zero_the_end(path)
    extended = qx.train(phantoms, out=run, circuit="tree", notes=["Added later."], **quick)
    pd.testing.assert_frame_equal(extended.predictions[: len(study.predictions)], study.predictions)
    assert extended.notes[0] == qx.Note("user", "Added later.")
