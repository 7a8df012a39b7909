import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from scans import save, texture
from sklearn.decomposition import PCA

import quanvex as qx
from quanvex.models.layers import build, build_pretrained
from quanvex.nn import Components
from quanvex.plans import Problem, backbone
from quanvex.recipes import CvQnn, FusionVqc

ONE = {"folds": 2, "seeds": [0], "quiet": True, "report": False}


@pytest.mark.parametrize("name", ["vgg16", "vgg19", "inceptionv3", "xception", "resnet50", "repvgg"])
def test_the_six_architectures_train_save_and_load(name):
    plan = FusionVqc(backbone=name, image_size=75).plan(Problem(["a", "b"], 100))
    layers, images = build(plan.branches[0].tuning.layers), torch.rand(2, 3, 75, 75)
    before = {key: tensor.clone() for key, tensor in layers.state_dict().items()}
    features = layers.train()(images)
    features.square().sum().backward()
    assert features.shape == (2, plan.fitted[0].arguments["width"])
    trained = [parameter.grad is not None for parameter in layers.parameters()]
    assert not trained[0]
    assert trained[-1]
    assert all(torch.equal(before[key], layers.state_dict()[key]) for key in list(before)[:10])

    twin = build(plan.branches[0].tuning.layers)
    twin.load_state_dict(layers.state_dict())
    with torch.no_grad():
        torch.testing.assert_close(twin.eval()(images[:1]), layers.eval()(images)[:1], atol=1e-4, rtol=1e-3)


def test_a_local_file_gives_timms_own_features(tiny_backbone):
    reference = timm.create_model("test_resnet").eval()
    reference.load_state_dict(load_file(tiny_backbone["weights"]))
    layer = build_pretrained([backbone("test_resnet", 32, weights=tiny_backbone["weights"])]).eval()
    images = torch.rand(2, 3, 32, 32)
    mean, deviation = (torch.tensor(reference.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    torch.testing.assert_close(layer(images), reference.forward_features((images - mean) / deviation))


def test_missing_or_wrong_weights_are_an_error_and_never_random(phantoms, tiny_backbone, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", offline)
    for change, message in [
        ({"weights": None}, "cannot be downloaded.*weights.: .FILE"),
        ({"backbone": "test_convnext"}, "does not hold weights for test_convnext"),
        ({"weights": phantoms}, "does not hold weights"),
        ({"backbone": "resnet51x"}, "timm has no backbone"),
    ]:
        with pytest.raises(qx.QuanvexError, match=message):
            qx.train(phantoms, out=tmp_path / "run", settings=tiny_backbone | change, **ONE)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: {f"encoder.{name}": tensor for name, tensor in tensors.items()}, "it lacks"),
        (lambda tensors: {name: tensor for name, tensor in tensors.items() if name != "bn1.running_var"}, "lacks 1 of"),
        (lambda tensors: tensors | {"layer1.7.conv1.weight": torch.zeros(1)}, "no place for"),
        (lambda tensors: tensors | {"fc.weight": torch.zeros(2, 96), "fc.bias": torch.zeros(2)}, None),
        (lambda tensors: {name: tensor for name, tensor in tensors.items() if not name.startswith("fc")}, None),
    ],
)
def test_a_weights_file_must_fit_every_layer_but_the_classifier(tiny_backbone, tmp_path, change, message):
    tensors = load_file(tiny_backbone["weights"])
    save_file(change(tensors), tmp_path / "mine.safetensors")
    layers = [backbone("test_resnet", 32, weights=tmp_path / "mine.safetensors")]
    if message:
        with pytest.raises(qx.QuanvexError, match=message):
            build_pretrained(layers)
    else:
        assert all(
            torch.equal(tensor, tensors[name])
            for name, tensor in build_pretrained(layers)[0].model.state_dict().items()
        )


@pytest.mark.parametrize(("name", "size"), [("test_vit", 40), ("test_convnext", 35)])
def test_a_backbone_of_patches_sees_the_bottom_and_right_edges(name, size):
    network, images = (
        build([backbone(name, size, two_depths=True)]).eval(),
        torch.rand(1, 3, size, size),
    )
    (gradient,) = torch.autograd.grad(network(images.requires_grad_())[:, 0].sum(), images)
    assert gradient[..., -1, :].any()
    assert gradient[..., -1].any()


def test_stored_stages_hold_when_timm_counts_the_stem_as_one(monkeypatch):
    network, images = (
        build([backbone("test_convnext", 64, two_depths=True)]).eval(),
        torch.rand(1, 3, 64, 64),
    )
    expected, model = network(images), network[0].model
    stages = model.forward_intermediates

    def with_stem(x, indices, **options):
        maps = [model.stem(x), *stages(x, **options)]
        return [maps[index] for index in indices]

    monkeypatch.setattr(model, "forward_intermediates", with_stem)
    torch.testing.assert_close(network(images), expected)


def test_components_are_scikit_learns():
    x = torch.randn(50, 12) * torch.arange(1, 13.0) ** 2
    reducer = Components(12, 3)
    reducer.fit(x)
    np.testing.assert_allclose(reducer(x).abs(), np.abs(PCA(3).fit_transform(x.numpy())), rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("model", ["hybrid", "fusion-vqc", "cv-qnn"])
def test_no_backbone_reducer_scaler_or_threshold_sees_a_test_image(model, phantoms, tiny_backbone, tmp_path):
    """Replace every test image and change its label: all that was learned must stay the same, to the bit."""
    data = shutil.copytree(phantoms.parent, tmp_path / "data")
    table = pd.read_csv(phantoms).query("label != 'ring'")
    table["split"] = np.where(table["patient"] >= "phantom012", "test", "train")
    learned = []
    for run in ("before", "after"):
        table.to_csv(data / "labels.csv", index=False)
        study = qx.train(
            data, out=tmp_path / run, model=model, settings=tiny_backbone, seeds=[0], quiet=True, report=False
        )
        models = [qx.load(study.path, model=name) for name in study.predictions["model"].unique()]
        learned.append([(member.network.state_dict(), member.saved.threshold or 0) for member in models])
        tested = table["split"] == "test"
        table.loc[tested, "label"] = table["label"][tested].to_numpy()[::-1]
        for seed, image in enumerate(table["image"][tested]):
            save(data / image, texture(seed, 32))
    torch.testing.assert_close(*learned, atol=0, rtol=0)


@pytest.fixture
def pairs(phantoms, tmp_path):
    table = pd.read_csv(phantoms)
    table["image"] = [str(phantoms.parent / image) for image in table["image"]]
    table["modality"] = ["CT", "xray", "MR"] * 18
    table.to_csv(tmp_path / "pairs.csv", index=False)
    return table, tmp_path / "pairs.csv"


def test_fusion_pairs_by_patient_and_names_what_is_missing(pairs, tiny_backbone, tmp_path):
    table, path = pairs
    weights = "+".join(f"{modality}:{tiny_backbone['weights']}" for modality in ("ct", "xray", "mr"))
    options = {"out": tmp_path / "run", "model": "fusion-vqc", "settings": tiny_backbone | {"weights": weights}} | ONE
    table.drop(index=4).sample(frac=1, random_state=0).to_csv(path, index=False)
    with pytest.raises(qx.QuanvexError, match=r"phantom001 \(no xray\)"):
        qx.train(path, **options)
    predictions = qx.train(path, **options | {"report": True}, skip_unreadable=True).predictions
    assert {"fusion-vqc:only-CT", "fusion-vqc:only-MR", "fusion-vqc:only-xray"} < set(predictions["model"])
    assert (predictions.groupby("model").size() == 17).all()
    assert all(row.image.count(row.patient) == 3 for row in predictions.itertuples())
    for passed_on in ("report.html", "results.json", "model/model.json"):
        assert str(tiny_backbone["weights"]) not in (tmp_path / "run" / passed_on).read_text()

    statuses = qx.load(tmp_path / "run").predict(path)["status"]
    assert statuses.value_counts().to_dict() == {"ok": 17, "case phantom001 has no xray image": 1}
    assert len(qx.load(tmp_path / "run", model="fusion-vqc:only-CT").predict(path)) == 18
    for name in ("fusion-vqc", "fusion-vqc:only-CT"):
        found = qx.evaluate(tmp_path / "run", path, model=name, out=tmp_path / "out", skip_unreadable=True, quiet=True)
        stored = predictions[predictions["model"] == name].set_index("image").loc[found.predictions["image"]]
        np.testing.assert_allclose(found.predictions.filter(like="p_"), stored.filter(like="p_"), atol=0.1)
    with pytest.raises(qx.QuanvexError, match="Give a table"):
        qx.load(tmp_path / "run").predict(table["image"][0])
    table.assign(modality=table["modality"].replace("MR", "CT")).to_csv(path, index=False)
    with pytest.raises(qx.QuanvexError, match="Add a case column"):
        qx.train(path, **options)


def test_strangers_are_paired_by_label_under_the_paper_protocol_alone(pairs, tiny_backbone, tmp_path):
    table, path = pairs
    table.assign(patient=range(len(table))).to_csv(path, index=False)
    options = {"out": tmp_path / "run", "model": "fusion-vqc", "settings": tiny_backbone, "seeds": [0], "quiet": True}
    with pytest.raises(qx.QuanvexError, match="nothing to fuse"):
        qx.train(path, **options)
    assert "paired by their label" in qx.train(path, **options, protocol="paper").report.read_text()
    results = qx.Run.open(tmp_path / "run")
    train, test = (
        set(" + ".join(results.samples["image"][results.folds["test"][p]]).split(" + ")) for p in ("train", "test")
    )
    assert len(train | test) == len(train) + len(test) == len(table)


def test_cv_qnn_on_colour_photographs_of_mixed_sizes(tiny_backbone, tmp_path):
    for seed in range(16):
        colours = np.dstack([texture(3 * seed + channel, 48) for channel in range(3)]) * [1, 1 - 0.6 * (seed % 2), 1]
        path = save(tmp_path / "data" / ("normal", "lesion")[seed % 2] / f"{seed}.jpg", colours)
        Image.open(path).resize((40 + 7 * seed, 90 - 3 * seed)).save(path)
    settings = tiny_backbone | {"modes": [2, 4], "sensitivity": 1}
    study = qx.train(
        tmp_path / "data",
        out=tmp_path / "run",
        model="cv-qnn",
        settings=settings,
        **ONE | {"seeds": [0, 1], "report": True},
    )
    weights = [(model["model"], model["weights"]["head"]) for model in study.results["models"]]
    assert {("cv-qnn", 8), ("cv-qnn", 18), ("cv-qnn:classical", 55), ("cv-qnn:linear", 17)} < set(weights)
    members = [member for experiment in study.experiments for member in experiment.members]
    fronts = {key for member in members for folds in member.heads for record in folds for key in record.tunings}
    assert len(fronts) == 4  # one per fold and seed, whatever the circuit
    assert "posterior deviation" in study.report.read_text()

    model = qx.load(study.path, variant=study.results["models"][0]["variant"])
    table = model.predict(tmp_path / "data")
    assert model.saved.plan.decision.positive == model.classes.index("lesion")
    assert ((table["p_lesion"] >= model.saved.threshold) == (table["predicted"] == "lesion")).all()


def cv_plan(classes, **settings):
    return CvQnn(backbone="test_resnet", image_size=32, **settings).plan(Problem(classes, 100))


def test_with_many_classes_every_photon_number_follows_the_image():
    (circuit,) = cv_plan(list("abcdefghi")).circuits
    layer = qx.nn.QuantumLayer(circuit)
    assert (layer(torch.rand(50, circuit.n_inputs)).std(0) > 0.01).tolist() == [True] * 9


@pytest.mark.parametrize("healthy", ["normal_tissue", "noncancer", "Non-Suspicious", "no tumor", "healthy"])
def test_the_positive_class_is_the_sick_one(healthy):
    assert [cv_plan(names).decision.positive for names in (["cancer", healthy], [healthy, "tumour"])] == [0, 1]


def test_own_circuits_in_cv_qnn():
    signed = qx.circuits.cv_qnn(read=["N0 - N1"])
    assert cv_plan(["a", "b"], circuit=signed).head[1].kind == "Linear"
    with pytest.raises(qx.QuanvexError, match="depth shapes the recipe's own circuit"):
        cv_plan(["a", "b"], circuit=signed, depth=2)


def test_published_weights_learn_real_radiographs(real_data, tmp_path):
    with np.load(real_data / "pneumoniamnist.npz") as full:
        np.savez(tmp_path / "part.npz", **{key: full[key][:150] for key in full})
    study = qx.train(
        tmp_path / "part.npz", out=tmp_path / "run", settings={"image_size": 56}, seeds=[0], quiet=True, report=False
    )
    assert study.results["models"][0]["metrics"]["auc"]["value"] > 0.75
    again = qx.load(study.path).predict(tmp_path / "part.npz", answer_all=True)[300:]
    np.testing.assert_allclose(again["p_1"], study.predictions.query("model == 'hybrid'")["p_1"], atol=1e-4)
