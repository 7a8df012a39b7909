"""A user's file is part of each task's key, is kept with the run, and runs again only when it is trusted."""

import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest

import quanvex as qx
from quanvex.models import trust

RECIPE = """
import torch
from torch import nn
import quanvex as qx
from quanvex.plans import *
from parts.scales import FACTOR

torch.manual_seed(0)

class Block(nn.Module):
    def __init__(self, circuit):
        super().__init__()
        self.inner = qx.nn.QuantumLayer(circuit)

    def forward(self, x):
        from parts import shifts
        return x + self.inner(FACTOR * x) + shifts.SHIFT

class Mine(qx.Recipe):
    epochs: int = 1
    widths: tuple[int, ...] = (4,)

    def plan(self, problem):
        head = [layer(nn.Flatten), *dense(16, *self.widths), layer(Block, qx.circuits.ry_cx_circuit(4, 1))]
        head += dense(4, 3)
        return Plan(branches=[Branch(preprocessing=Preprocessing(size=4))], head=head, learner=self.descent())
"""
OPTIONS = {"folds": 2, "seeds": [0], "quiet": True, "report": False}


def write_recipe(folder, text=RECIPE):
    (folder / "parts").mkdir(parents=True, exist_ok=True)
    (folder / "parts/scales.py").write_text("from . import shifts\nFACTOR = 2")
    (folder / "parts/shifts.py").write_text("SHIFT = 0.5")
    (folder / "parts/unused.py").write_text("SECRET = 1")
    (folder / "mine.py").write_text(text)
    return folder / "mine.py"


def forget_all_code(monkeypatch):
    """Be as a new process is."""
    monkeypatch.setattr(trust, "_trusted_programs", {})
    monkeypatch.setattr(trust, "_trusted_installs", set())


@pytest.fixture(scope="module")
def trained(phantoms, tmp_path_factory):
    """A run whose recipe's folder is gone."""
    folder = tmp_path_factory.mktemp("own")
    run = qx.train(phantoms, out=folder / "run", model=write_recipe(folder / "source"), **OPTIONS | {"seeds": [0, 1]})
    shutil.rmtree(folder / "source")
    return run


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    forget_all_code(monkeypatch)
    return shutil.copytree(trained.path, tmp_path / "run")


def test_the_model_folder_alone_answers_as_it_was_scored_once_trusted(trained, run, phantoms, tmp_path):
    copied = {path.relative_to(run / "model/code").parts[1:] for path in (run / "model/code").rglob("*.py")}
    assert copied == {("mine.py",), ("parts", "scales.py"), ("parts", "shifts.py")}
    found = qx.evaluate(run, phantoms, out=tmp_path / "out", trust=True, quiet=True).predictions.set_index("image")
    stored = trained.predictions.query("model == 'mine' and seed == 0").set_index("image").loc[found.index]
    np.testing.assert_allclose(found.filter(like="p_"), stored.filter(like="p_"), atol=1e-5)
    assert len(qx.load(shutil.move(run / "model", tmp_path / "alone"), trust=True).predict(phantoms)) == 54


def test_nothing_runs_the_code_without_trust(run, phantoms, quick, tmp_path, command, monkeypatch):
    monkeypatch.setattr(trust._Program, "_execute", lambda *_: pytest.fail("The author's code ran."))
    for line in (
        ["predict", run, phantoms, "--out", tmp_path / "p.csv"],
        ["evaluate", run, phantoms, "--out", tmp_path / "out"],
        ["export", run, "--onnx", tmp_path / "m.onnx"],
        ["circuit", run],
    ):
        assert "add --trust" in command(*line).err
    assert command("predict", run, phantoms, "--model", "mine:linear", "--out", tmp_path / "p.csv").ok
    qx.train(phantoms, out=run, **quick | {"folds": 2, "report": True})
    assert "→ Block(4-qubit circuit) →" in (run / "report.html").read_text()
    assert "was not run for heat maps" in (run / "cases.html").read_text()


def test_code_that_was_changed_in_the_run_is_refused(run):
    (path,) = (run / "model/code").rglob("shifts.py")
    path.write_text("SHIFT = 9")
    with pytest.raises(qx.QuanvexError, match="not that which the model was trained with"):
        qx.load(run, trust=True)


def test_a_seed_in_the_users_file_does_not_make_all_seeds_alike(trained):
    first, second = trained.experiments[0].model.predictions.probabilities
    assert np.abs(first - second).max() > 1e-3


def test_an_edit_trains_again_what_it_could_change_and_nothing_else(run, phantoms, tmp_path):
    file = write_recipe(tmp_path / "elsewhere")
    file.write_bytes(b"\xef\xbb\xbf" + RECIPE.replace("\n", "\r\n").encode())  # as Windows saves it
    assert qx.train(phantoms, out=run, model=file, dry_run=True, **OPTIONS).tasks == 0
    (file.parent / "parts/shifts.py").write_text("SHIFT = -3")
    assert qx.train(phantoms, out=run, model=file, dry_run=True, **OPTIONS).tasks == 4 * 2  # all but `linear`
    before, after = qx.train(phantoms, out=run, model=file, **OPTIONS).experiments
    assert after.variant.startswith("default~")
    assert not np.allclose(before.model.predictions.probabilities[0], after.model.predictions.probabilities[0])
    old, new = (qx.load(run, variant=result.variant, trust=True).predict(phantoms) for result in (before, after))
    assert not old.equals(new)


def test_a_search_names_the_file_for_train(phantoms, tmp_path, monkeypatch):
    write_recipe(tmp_path)
    monkeypatch.chdir(tmp_path)
    found = qx.search(
        phantoms, out="s", model="mine.py", settings={"widths": (6, 4)}, trials=1, portion=0.6, quiet=True
    )
    assert tomllib.loads(found.config.read_text())["widths"] == [6, 4]
    monkeypatch.chdir(tmp_path / "parts")
    assert qx.train(phantoms, out="run", config=tmp_path / found.config, dry_run=True, **OPTIONS).models[0] == "mine"


def test_a_layer_of_an_installed_package_needs_trust_and_is_not_copied(phantoms, tmp_path, monkeypatch):
    text = RECIPE.replace("layer(Block,", "layer(timm.layers.Mlp, 4), layer('QuantumLayer',") + "import timm"
    run = qx.train(phantoms, out=tmp_path / "run", model=write_recipe(tmp_path, text), **OPTIONS).path
    forget_all_code(monkeypatch)
    with pytest.raises(qx.QuanvexError, match=r"installed module timm\.layers\.mlp"):
        qx.load(run)
    assert len(qx.load(run, trust=True).predict(phantoms)) == 54
    assert not (run / "model/code").exists()
    assert len(list((run / "code").rglob("mine.py"))) == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class Mine(qx.Recipe)", "class Mine(qx.Recipe", "mine.py, line 19: invalid syntax"),
        ("import torch\n", "import torhc\n", "mine.py, line 2: ModuleNotFoundError"),
        ("class Mine(qx.Recipe)", "class Mine", "or a class that is derived from qx.Recipe"),
        ("torch.manual_seed(0)", "class Other(qx.Recipe): pass", "mine.py:Other, "),
        ("self.widths", "self.width", "mine.py, line 24: AttributeError"),
        ("FACTOR * x", "FACTOR * y", "mine.py, line 17: NameError"),
        ("FACTOR * x", "x[:, 9] if self.training else x", "mine.py, line 17: IndexError"),
        ("QuantumLayer(circuit)", "QuantumLayer(qx.circuits.zz_circuit(4))", "makes a circuit of its own"),
        ("shifts.SHIFT", "nn.functional.dropout(x)", "two answers for one input"),
        ("shifts.SHIFT", "x.mean(0)", "otherwise alone than in a batch"),
        ("x + self.inner(FACTOR * x) + shifts.SHIFT", "self.inner(x).squeeze()", "drops the batch axis"),
        (
            "\n\n    def forward(self, x):",
            "; self.b = torch.rand(4)\n\n    def forward(self, x):\n        x = x + self.b",
            "state_dict does not",
        ),
        ("torch.manual_seed(0)", "open(__file__.replace('mine.py', 'parts/unused.py'))", "no data files beside it"),
        ("layer(nn.Flatten)", "nn.Flatten", "line 26: Plan.head.0: a plan holds descriptions"),
        ("self.descent()", "self.descent(lr=1)", "Descent.lr: Extra inputs are not permitted."),
        ("layer(nn.Flatten)", "nn.Flatten()", "write layer(Flatten, ...)"),
        ("return Plan", "Plan", "must be a quanvex.plans.Plan, but is a NoneType"),
    ],
)
def test_a_fault_in_the_file_is_a_message_with_its_line(old, new, message, phantoms, tmp_path, command):
    file = write_recipe(tmp_path, RECIPE.replace(old, new))
    assert message in command("train", phantoms, "--model", file, "--folds", 2, "--out", tmp_path / "run").err
    assert not (tmp_path / "run").exists()


def test_a_script_may_define_layers_if_it_guards_its_work(phantoms, tmp_path):
    """The script first trains, and then removes its own guard to see the refusal."""
    work = f"""
if __name__ == "__main__":
    run = qx.train({str(phantoms)!r}, model=Mine, out="run", **{OPTIONS})
    text = open(__file__).read()
    open(__file__, "w").write(text.replace('if __name__ == "__main__":', "if True:"))
    Mine().members(Problem(["a", "b", "c"], 9))
"""
    done = subprocess.run([sys.executable, write_recipe(tmp_path, RECIPE + work)], cwd=tmp_path, capture_output=True)
    assert b"would start its work again" in done.stderr
    assert len(qx.load(tmp_path / "run", trust=True).predict(phantoms)) == 54


def test_a_layer_in_a_file_of_its_own_keeps_the_recipe_out_of_the_model_and_its_keys(phantoms, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/lab_constants.py").write_text("GAIN = 2")
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    blocks, _, rest = RECIPE.partition("class Mine")
    imports = "from blocks import *\nEXCLUDED = 'P17'\nclass Mine"
    file = write_recipe(tmp_path / "source", imports + rest)
    (file.parent / "blocks.py").write_text(blocks + "import lab_constants")
    run = qx.train(phantoms, out=tmp_path / "run", model=file, **OPTIONS).path
    assert {path.name for path in (run / "model/code").rglob("*.py")} == {
        "blocks.py",
        "scales.py",
        "shifts.py",
        "lab_constants.py",
    }
    file.write_text(imports.replace("P17", "P18") + rest)
    assert qx.train(phantoms, out=run, model=file, dry_run=True, **OPTIONS).tasks == 0
    (tmp_path / "elsewhere/lab_constants.py").write_text("GAIN = 3")
    assert qx.train(phantoms, out=run, model=file, dry_run=True, **OPTIONS).tasks == 4 * 2
    shutil.rmtree(tmp_path / "elsewhere")
    forget_all_code(monkeypatch)
    assert len(qx.load(run, trust=True).predict(phantoms)) == 54


def test_an_editable_install_is_watched_but_not_copied(phantoms, tmp_path, monkeypatch):
    (tmp_path / "project/lab.egg-info").mkdir(parents=True)
    (tmp_path / "project/lab_project.py").write_text("GAIN = 2")
    monkeypatch.syspath_prepend(tmp_path / "project")
    file = write_recipe(tmp_path / "source", RECIPE + "import lab_project")
    run = qx.train(phantoms, out=tmp_path / "run", model=file, **OPTIONS).path
    assert not list(run.rglob("lab_project.py"))
    (tmp_path / "project/lab_project.py").write_text("GAIN = 3")
    assert qx.train(phantoms, out=run, model=file, dry_run=True, **OPTIONS).tasks == 4 * 2


def test_a_global_that_was_changed_after_the_import_is_not_silently_lost(tmp_path):
    module = trust.run_file(write_recipe(tmp_path))
    module.unrelated = module.inner = 3
    assert qx.plans.layer(module.Block, qx.circuits.ring()).kind == "Block"
    module.FACTOR = 5
    with pytest.raises(qx.QuanvexError, match="reads FACTOR, which is now 5"):
        qx.plans.layer(module.Block, qx.circuits.ring())


def test_a_frozen_layer_that_draws_from_numpy_is_saved_as_it_was_scored(phantoms, tmp_path):
    layer = """
import numpy as np
class Mask(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mask", torch.tensor(np.random.rand(4, 4)).float())

    def forward(self, x):
        return x * self.mask
"""
    file = write_recipe(tmp_path, RECIPE.replace("size=4))", "size=4), frozen=[layer(Mask)])") + layer)
    assert set(qx.testing.check_recipe(file, data=phantoms, checks=["reload", "repeat"]).values()) == {"passed"}


def test_a_subclass_of_a_circuit_layer_may_not_change_forward(tmp_path):
    text = RECIPE + "class Louder(qx.nn.QuantumLayer):\n    def forward(self, x): return 9 * super().forward(x)"
    recipe = qx.Recipe.from_file(write_recipe(tmp_path, text.replace("layer(Block", "layer(Louder")))
    with pytest.raises(qx.QuanvexError, match="which its classical twin would lose"):
        recipe().members(qx.plans.Problem(["a", "b", "c"], 9))


def test_circuit_draws_a_recipes_file(tmp_path, command):
    text = RECIPE.replace("dense(4, 3)", "dense(4, len(problem.classes))")
    assert command("circuit", write_recipe(tmp_path, text)).out == f"{qx.analyse(qx.circuits.ry_cx_circuit(4, 1))}\n"
