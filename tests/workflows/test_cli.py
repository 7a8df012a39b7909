import json
import re
import socket
import subprocess
import sys

import pandas as pd
import pytest
from scans import save, save_all, texture

import quanvex as qx
from quanvex.cli import app
from quanvex.cli.grids import parse_settings
from quanvex.recipes import find_recipe
from quanvex.study.request import read_request

QUICK = [
    "--model",
    "hqcnn",
    "--set",
    "image_size=16",
    "--set",
    "epochs=1",
    "--folds",
    "3",
    "--seeds",
    "0",
    "--no-report",
]


def test_importing_and_help_do_not_load_torch():
    script = "import sys, quanvex, quanvex.cli; quanvex.Circuit(1); assert not {'torch', 'pandas'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("name", [entry.callback.__name__ for entry in app.registered_commands])
def test_every_help_has_an_example(name, command):
    assert f"Example: quanvex {name}" in command(name, "--help").out


def test_the_demo_catches_its_leak_offline_and_says_that_it_is_synthetic(command, tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the demo used the network"))
    done = command("demo", "--out", tmp_path / "demo")
    assert done.ok
    assert str(tmp_path / "demo/report.html") in done.out
    assert "synthetic" in done.out
    assert "synthetic" in (tmp_path / "demo/report.html").read_text()
    results = json.loads((tmp_path / "demo/results.json").read_text())
    flattered, honest = map(float, re.findall(r"the model scores ([\d.]+)%", done.out))
    assert honest == pytest.approx(100 * results["models"][0]["metrics"]["balanced_accuracy"]["value"], abs=0.05)
    assert 85 < honest < flattered - 3
    assert "found 210 of the 210 copies" in done.out
    assert (results["data"]["samples"], results["data"]["groups"]) == (420, 210)
    assert results["verdicts"][0]["reason"] in done.out


def test_a_dry_run_shows_splits_and_costs_and_writes_no_run(command, phantoms, tmp_path):
    done = command("train", phantoms, "--out", tmp_path / "run", *QUICK, "--dry-run")
    assert done.out.split()[:4] == ["Fold", "Training", "Validation", "Test"]
    assert "Would train 12 models" in done.out
    assert "in the run folder" in done.out
    assert not (tmp_path / "run").exists()


def test_own_circuit_and_settings_from_files(command, phantoms, tmp_path):
    (tmp_path / "mine.py").write_text("import quanvex as qx\ncircuit = qx.circuits.ry_cx_circuit(4, 1)")
    (tmp_path / "s.toml").write_text('circuit = "mine.py"\nepochs = 9\nbatch-size = [8, 16]', encoding="utf-8-sig")
    assert command("train", phantoms, "--out", tmp_path / "run", *QUICK, "--config", tmp_path / "s.toml").ok
    settings = [model["settings"] for model in json.loads((tmp_path / "run/results.json").read_text())["models"]]
    assert {(values["epochs"], values["batch_size"]) for values in settings} == {(1, 8), (1, 16)}
    assert qx.Circuit.from_dict(settings[0]["circuit"]) == qx.circuits.ry_cx_circuit(4, 1)


def test_every_file_of_a_settings_file_is_looked_for_beside_it(tmp_path, monkeypatch):
    for folder, circuits in {"settings": ["tree", "chain"], "elsewhere": ["ring", "ring"]}.items():
        (tmp_path / folder).mkdir()
        for name, circuit in zip("ab", circuits, strict=True):
            qx.load_circuit(circuit).save(tmp_path / folder / f"{name}.json")
    (tmp_path / "settings/s.toml").write_text(
        'circuit = ["a.json", "b.json"]\n[controls.separable]\ncircuit = "b.json"'
    )
    monkeypatch.chdir(tmp_path / "elsewhere")
    request = read_request(find_recipe, "hqcnn", config="../settings/s.toml")
    assert [settings.circuit for settings in request.variants] == [qx.circuits.tree(), qx.circuits.chain()]
    assert qx.load_circuit(request.control_settings["separable"]["circuit"]) == qx.circuits.chain()


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("1,024", ["1024"]),
        ("100,1,000,000", ["100", "1000000"]),
        ("0,001", ["0.001"]),
        ("10,100", ["10", "100"]),
        ("64, 128", ["64", "128"]),
        ("0,0.01", ["0", "0.01"]),
        *((typed, None) for typed in ["8,192", "1,024,256", "1,05", "2,500"]),
    ],
)
def test_a_comma_within_a_number_makes_no_grid(typed, values):
    if values:
        assert parse_settings([f"shots={typed}"]) == {"shots": values}
    else:
        with pytest.raises(qx.QuanvexError, match="could be part of a number"):
            parse_settings([f"shots={typed}"])


def test_circuit_and_models(command, study):
    assert "1 of 4 read; never x1, x2, x3" in command("circuit", "chain").out
    assert command("circuit", study.path).out == command("circuit", "hqcnn").out == f"{qx.analyse('ring')}\n"
    assert "no circuit" in command("circuit", study.path, "--model", "hqcnn:linear").err
    assert "learning_rate" in command("models", "hqcnn").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "epoch=3"], "Did you mean 'epochs'"),
        (["--set", "learning_rate=fast"], "learning_rate=fast"),
        (["--set", "learning_rate=nan"], "finite"),
        (["--set", "epochs"], "KEY=VALUE"),
        (["--set", "swap_pooling=3"], "image_size of at least 64"),
        (["--model", "hqnn"], "Did you mean 'hqcnn'"),
        (["--circuit", "gone.json"], "neither a circuit file"),
        (["--circuit", "zz"], "square patch"),
        (["--config", "gone.toml"], "gone.toml: No such file"),
        (["--folds", "7"], "Use --folds 6"),
        (["--seeds", "a"], "whole numbers"),
        (["--seeds", "-1"], "whole numbers"),
        (["--window", "lung"], "a centre and a width"),
        (["--window", "40,0"], "positive width"),
        (["--protocol", "papers"], "Did you mean 'paper'"),
        (["--protocol", "paper"], "its own split"),
        (["--device", "cuda:99"], "cannot be used"),
        (["--patient-pattern", "("], "not a regular expression"),
    ],
)
def test_bad_input_stops_before_training(arguments, message, command, phantoms, tmp_path):
    done = command("train", phantoms, "--out", tmp_path / "run", *QUICK, *arguments)
    assert not done.ok
    assert message in done.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("names", "message"),
    [([], "does not exist"), (["1.png"], "one subfolder per class"), (["a/1.png", "a/2.png"], "two classes")],
)
def test_bad_data(names, message, command, tmp_path):
    assert message in command("train", save_all(tmp_path / "data", names), "--out", tmp_path / "run", *QUICK).err


def test_inspect(command, tmp_path):
    data = save_all(tmp_path / "data", [f"{split}/<b>/{n}.png" for split in ("test", "train") for n in range(6)])
    for n in range(6):
        save(data / f"train/big/{n}.png", texture(20 + n, 48))
    save(data / "train/big/mirrored.jpg", texture(0, 32)[:, ::-1], quality=95)
    (data / "train/big/empty.png").touch()
    done = command("inspect", data, "--out", tmp_path / "seen")
    assert done.ok
    for finding in ["1 images cannot", "1 of the 6 supplied test", "1 sets of copies carry different", "Shortcut:"]:
        assert finding in done.out
    table = pd.read_csv(tmp_path / "seen/images.csv", index_col="image")
    assert list(table) == ["label", "patient", "group", "status"]
    assert table["group"]["train/big/mirrored.jpg"] == table["group"]["test/<b>/0.png"]
    assert table["group"].nunique() == len(table) - 1
    assert table["status"]["train/big/empty.png"] == "the file is empty"
    page = (tmp_path / "seen/inspect.html").read_text()
    assert "test/&lt;b&gt;/0.png" in page
    assert "test/<b>" not in page
