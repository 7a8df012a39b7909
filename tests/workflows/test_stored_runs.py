"""Runs that a release wrote must open, whole, in every later one. Never make these fixtures again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import quanvex as qx
from quanvex.study.results import Results
from quanvex.study.schedule import joining
from quanvex.workflows.report import report

STORED = Path(__file__).parent.parent / "stored"


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(STORED / "format-1.tar.xz", tmp_path, filter="data")
    return tmp_path


def test_every_stored_model_predicts_as_it_did(stored):
    expected = pd.read_csv(stored / "expected.csv")
    assert expected["model"].str.partition(":")[0].nunique() == 5
    for name, rows in expected.groupby("model"):
        found = qx.load(stored / "run", model=name).predict([stored / image for image in rows["image"]])
        # On another processor, a few of hybrid's tokens may round the other way.
        np.testing.assert_allclose(
            found.filter(like="p_"), rows.filter(like="p_"), atol=0.02 if "hybrid" in name else 1e-3
        )


def test_the_stored_results_still_give_their_table_and_report(stored):
    written, table = pd.read_csv(stored / "run/predictions.csv"), Results(stored / "run").table()
    pd.testing.assert_frame_equal(table, written, check_dtype=False, atol=1e-6)
    assert "cv-qnn:bayesian" in report(stored / "run").read_text()


def test_layers_that_were_pickled_whole_still_run():
    model, images, expected = torch.load(STORED / "layers-0.1.0.pt", weights_only=False)
    torch.testing.assert_close(model(images), expected)


def test_a_stored_experiment_is_joined_although_its_recipe_has_gained_settings(stored):
    manifest = Results(stored / "run").manifest
    for old in manifest.experiments:
        assert joining(manifest, old.model_copy(update={"shown": old.shown | {"shots": "none"}})) is old
