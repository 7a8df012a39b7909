"""Label tables in the shapes that hospitals and challenges publish them in."""

import shutil

import numpy as np
import pytest
from scans import save_all

import quanvex as qx

NIH = (
    "Image Index,Finding Labels,Follow-up #,Patient ID,OriginalImage[Width,Height],OriginalImagePixelSpacing[x,y],\n"
    "a.png,No Finding,0,1,9,9,0.1,0.1,\nb.png,Effusion|Mass,1,1,9,9,0.1,0.1,\n"
    "c.png,Mass,0,2,9,9,0.1,0.1,\nd.png,Effusion,0,3,9,9,0.1,0.1,"
)
CHEXPERT = (
    "Path,Sex,Age,No Finding,Edema,Pleural Effusion\n"
    "a.png,Male,50,1.0,,0.0\nb.png,Male,51,,1.0,1.0\nc.png,Female,60,,1.0,\nd.png,Female,70,,0.0,-1.0"
)


@pytest.fixture
def read(tmp_path):
    save_all(tmp_path, [f"train_images/{name}.png" for name in "abcd"])

    def facts(text, *columns, **options):
        (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        table = qx.dataset(tmp_path / "table.csv", quiet=True, **options).table
        return [" ".join(row) for row in table[list(columns or ["label"])].to_numpy()]

    return facts


@pytest.mark.parametrize(
    "text",
    [
        "id_code,diagnosis\na,0\nb,2\nc,0\nd,1",
        "image,level\na,0\nb,2\nc,0\nd,1",
        "Study of 2020\n\nBraTS21ID;MGMT_value\na;0\nb;2\nc;0\nd;1",
        "a,0\nb,2\nc,0\nd,1",
        "lesion,smoke,diagnostic,img_id\n1,yes,0,a.png\n2,no,2,b.png\n3,no,0,c.png\n4,no,1,d.png",
        'assessment,pathology,image file path,ROI file path\n4,0,a,"x\n"\n4,2,b,"x\n"\n4,0,c,"x\n"\n4,1,d,"x\n"',
        "patientId,x,y,Target\na,,,0\nb,5,7,2\nb,9,2,2\nc,,,0\nd,1,1,1",
        "image,0,1,2,UNK\na,1.0,0.0,0.0,0.0\nb,0.0,0.0,1.0,0.0\nc,1.0,0.0,0.0,0.0\nd,0.0,1.0,0.0,0.0",
        "filename, male, 0, 1, 2\na, 1, 1, 0, 0\nb, 0, 0, 0, 1\nc, 1, 1, 0, 0\nd, 1, 0, 1, 0",
        "image,label,dose (µGy)\na,0,5 µ\nb,2,\nc,0,\nd,1,".encode("cp1252"),
        "image,severity,is_train,is_test\na,0,1,0\nb,2,0,1\nc,0,1,0\nd,1,1,0",
        "scan,file,label\n7,a.png,0\n8,b.png,2\n9,c.png,0\n10,d.png,1",
        "image,key,label\nfrontal,a,0\nlateral,b,2\nfrontal,c,0\nlateral,d,1",
    ],
)
def test_the_image_and_the_label_are_found(read, text):
    assert read(text) == ["0", "2", "0", "1"]


def test_an_id_may_name_both_the_file_and_the_patient(read):
    assert read("patientId,Target\na,0\nb,1", "patient", "label") == ["a 0", "b 1"]


def test_named_columns_overrule_headings(read):
    text = "image,label,Who,WHO grade,site\na,x,P1,II,north\nb,x,P1,IV,south"
    columns = {"label": "who_grade", "patient": "Who", "fold": "site"}
    assert read(text, "label", "patient", "fold", columns=columns) == ["II P1 north", "IV P1 south"]
    assert read("image,label,patient\na,x,P1\nb,y,P1", "patient", columns={"patient": "none"}) == ["", ""]
    assert read("image,A,B,C\na,1,0,1\nb,0,1,1", columns={"label": "A,B"}) == ["A", "B"]


def test_a_refusal_lists_every_column_and_the_option(read):
    with pytest.raises(qx.QuanvexError) as refusal:
        read("image,stage,grade,age\na,T1,low,50\nb,T2,high,61")
    for part in ["'stage': 'T1', 'T2'", "'grade': 'low', 'high'", "'age': '50', '61'", "columns={'label': 'HEADING'}"]:
        assert part in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("image,sex\na,F\nb,M\nc,F\nd,M", {}, "plainly the label"),
        ("id,label\nq,x\nr,y", {}, "no column whose values name image files"),
        ("left,right,label\na,b,x\nc,d,y", {}, "could each be the image.*"),
        ("image,label\na,x", {"columns": {"label": "grade"}}, "has no column 'grade'"),
        ("image,label\na,x", {"columns": {"lable": "label"}}, "Did you mean 'label'"),
        ("image,label\na,Ödem\nb,x".encode("cp1252"), {}, "not UTF-8"),
        (NIH, {}, "several findings.*`positive`"),
        (NIH, {"positive": "Efusion"}, "Did you mean 'Effusion'"),
        (CHEXPERT, {}, "positive='No Finding'"),
        (CHEXPERT, {"positive": "pleural effusion"}, "uncertain or not given in 1 rows.*row 5.*uncertain='skip'"),
        (CHEXPERT, {"columns": {"label": "Pleural Effusion"}}, "uncertain='skip'"),
        ("image,Mass\na,1\nb,0\nc,", {"positive": "Mass"}, "not given in 1 rows"),
        ("image,biopsied,Mass\na,1,1\nb,0,0\nc,1,", {"columns": {"label": "Mass"}}, "not given in 1 rows"),
        ("image,label,site\na,,x\nb,,y", {"positive": "Mass", "uncertain": "skip"}, "the label is empty"),
        ("image,Mass\na,1\nb,0\nc,-1\nd,0", {}, "uncertain='skip'"),
        ("image,label\na,x\nb,y", {"uncertain": "skip"}, "`uncertain` is for a finding"),
        (CHEXPERT, {"positive": "Effusion"}, "positive='Pleural Effusion'"),
        ("image,Mass,Other\na,1,0\nb,2,1", {"positive": "Mass"}, "row 3: 'Mass' holds '2'"),
    ],
)
def test_what_is_in_doubt_is_refused(read, text, options, message):
    with pytest.raises(qx.QuanvexError, match=f"(?s){message}"):
        read(text, **options)


def test_one_finding_against_the_rest(read):
    assert read(NIH, positive="effusion") == ["not Effusion", "Effusion", "not Effusion", "Effusion"]
    for text in (
        CHEXPERT.replace(",", ";").replace(".0", ",0"),
        CHEXPERT.replace("1.0", "1.00E+00").replace("-", "\u2212"),
    ):
        assert read(text, positive="Pleural Effusion", uncertain="skip")[1:] == [
            "Pleural Effusion",
            "not Pleural Effusion",
        ]
    assert read(CHEXPERT, positive="Edema") == ["not Edema", "Edema", "Edema", "not Edema"]
    for choice, last in [("positive", [True]), ("negative", [False]), ("skip", [])]:
        labels = read(CHEXPERT, positive="Pleural Effusion", uncertain=choice)
        assert [label == "Pleural Effusion" for label in labels] == [False, True, False, *last]
    rows = "image,class_name\na,Mass\na,Nodule\nb,Nodule\nb,Effusion\nc,Mass"
    assert read(rows, positive="Mass") == ["Mass", "not Mass", "Mass"]
    assert read("image,label\na,x\nb,y\nc,z", positive="y") == ["x", "y", "z"]


@pytest.mark.parametrize("seed", range(8))
def test_findings_joined_and_in_columns_give_the_same_task(read, seed):
    random, names = np.random.default_rng(seed), np.array(["Mass", "Mass effect", "Nodule"])
    marks = np.vstack([[True, True, False], random.random((3, 3)) < 0.5])
    joined = [f"{image},{'|'.join(names[row]) or 'No Finding'}" for image, row in zip("abcd", marks, strict=True)]
    spread = [",".join([image, *map(str, row.astype(int))]) for image, row in zip("abcd", marks, strict=True)]
    expected = ["Mass" if row[0] else "not Mass" for row in marks]
    assert read("\n".join(["image,findings", *joined]), positive="Mass") == expected
    assert read("\n".join([f"image,{','.join(names)}", *spread]), positive="Mass") == expected


def test_paths_that_begin_with_the_tables_own_folder_and_name_the_patient(tmp_path):
    names = [f"train/patient0000{number // 2}/study{number}/view1_frontal.jpg" for number in range(4)]
    save_all(tmp_path / "renamed", names)
    (tmp_path / "renamed/train.csv").write_text("\n".join(["Path,label", *(f"CheXpert/{name},1" for name in names)]))
    table = qx.dataset(tmp_path / "renamed/train.csv", quiet=True).table
    assert table["patient"].tolist() == ["patient00000"] * 2 + ["patient00001"] * 2


def test_row_numbers_and_missing_files_are_not_taken_for_other_images(tmp_path):
    save_all(tmp_path, [f"{number}.png" for number in range(6)] + ["x/1.png", "a/x/2.png", "train/y.jpg", "jpeg/y.png"])
    (tmp_path / "ids.csv").write_text(",id,label\n0,5,a\n1,4,b\n2,3,a\n3,9,b")
    found = qx.inspect(tmp_path / "ids.csv", out=tmp_path / ".out", quiet=True).images
    assert found["image"].tolist() == ["3", "4", "5", "9"]
    (tmp_path / "paths.csv").write_text("image,label\na/x/2.png,a\nb/x/1.png,b")
    with pytest.raises(qx.QuanvexError, match=r"b/x/1\.png: the file does not exist"):
        qx.dataset(tmp_path / "paths.csv", quiet=True)
    (tmp_path / "train.csv").write_text("image,label\ny,a")
    assert qx.dataset(tmp_path / "train.csv", quiet=True).audited().images["path"][0].parent.name == "train"


def test_the_splits_have_one_task_even_if_only_one_joins_findings(tmp_path):
    save_all(tmp_path, [f"{split}/{name}.png" for split in ("train", "test") for name in "ab"])
    (tmp_path / "train/labels.csv").write_text("image,label\na,Mass\nb,Nodule")
    (tmp_path / "test/labels.csv").write_text("image,label\na,Mass|Nodule\nb,Nodule")
    assert qx.dataset(tmp_path, positive="Mass", quiet=True).classes == ["Mass", "not Mass"]


def test_both_eyes_are_one_patient(tmp_path):
    save_all(tmp_path, ["0/10_left.jpeg", "1/10_right.jpeg", "1/13_left.jpeg"])
    assert qx.dataset(tmp_path, quiet=True).groups.tolist() == [0, 0, 1]


def test_twin_files_are_one_and_namesakes_are_refused(read, tmp_path):
    shutil.copytree(tmp_path / "train_images", tmp_path / "TRAIN_part_1")
    assert read("image,label\na,x\nb,y") == ["x", "y"]
    shutil.copy(tmp_path / "train_images/c.png", tmp_path / "TRAIN_part_1/b.png")
    with pytest.raises(qx.QuanvexError, match="'b' in row 3 could be"):
        read("image,label\na,x\nb,y")


@pytest.mark.parametrize("table", ["{split}/_classes.csv", "{split}.csv"])
def test_a_table_for_each_split(tmp_path, table):
    root = save_all(tmp_path / "unpacked", [f"{split}/{name}.png" for split in ("train", "valid") for name in "ab"])
    for split, sites in {"train": "NN", "valid": "SS"}.items():
        folder = "" if "/" in table else f"{split}/"
        rows = f"filename,site,benign,malignant\n{folder}a.png,{sites[0]},1,0\n{folder}b.png,{sites[1]},0,1"
        (root / table.format(split=split)).write_text(rows)
    assert qx.dataset(tmp_path, quiet=True).table[["image", "label", "split", "site"]].to_numpy().tolist() == [
        ["train/a.png", "benign", "train", "N"],
        ["train/b.png", "malignant", "train", "N"],
        ["valid/a.png", "benign", "val", "S"],
        ["valid/b.png", "malignant", "val", "S"],
    ]


def test_a_run_keeps_its_columns_and_its_finding(tmp_path, quick, command):
    save_all(tmp_path, [f"{number}.png" for number in range(24)])
    rows = [f"{number}.png,P{number},{['Mass', 'Mass|Effusion', 'Effusion'][number % 3]}" for number in range(24)]
    (tmp_path / "first.csv").write_text("\n".join(["image,who,report", *rows[:21]]))
    options = quick | {"out": tmp_path / "run"}
    run = qx.train(tmp_path / "first.csv", columns={"label": "report", "patient": "who"}, positive="mass", **options)
    assert (run.class_counts, run.positive) == ({"Mass": 14, "not Mass": 7}, "Mass")
    assert qx.train(tmp_path / "first.csv", dry_run=True, **options).tasks == 0
    for header in ("image,who,report", "image,patient,label"):
        (tmp_path / "second.csv").write_text("\n".join([header, rows[21], rows[23]]))
        scored = qx.evaluate(run.path, tmp_path / "second.csv", out=tmp_path / "scores", quiet=True).predictions
        assert scored[["patient", "label"]].to_numpy().tolist() == [["P21", "Mass"], ["P23", "not Mass"]]
    (tmp_path / "second.csv").write_text("image,label\n21.png,1\n23.png,0")
    scored = qx.evaluate(run.path, tmp_path / "second.csv", out=tmp_path / "scores", quiet=True).predictions
    assert scored["label"].tolist() == ["Mass", "not Mass"]
    (tmp_path / "second.csv").write_text("image,label\n21.png,Lung mass\n23.png,No Finding")
    with pytest.raises(qx.QuanvexError, match="Unknown finding 'Mass'"):
        qx.evaluate(run.path, tmp_path / "second.csv", out=tmp_path / "scores", quiet=True)
    assert command("predict", run.path, tmp_path / "first.csv", "--out", tmp_path / "answers.csv").ok
    assert "label=pathology" in command("inspect", tmp_path / "first.csv", "--column", "report", "--out", tmp_path).err
