import openpyxl
import pytest
from scans import save_all

import quanvex as qx
from quanvex.data.dataset import load_dataset

ROWS = [["img/a 1.png", "None", "007"], ["img/b.png", "Ödem", "7"], ["img/c.png", "None", "p,3"]]
CLEAN = 'image,label,patient\nimg/a 1.png,None,007\nimg/b.png,Ödem,7\nimg/c.png,None,"p,3"\n'


@pytest.fixture
def folder(tmp_path):
    return save_all(tmp_path, [row[0] for row in ROWS])


def read(folder, content, name="table.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return facts(folder / name)


def facts(path):
    images = load_dataset(path).readable(skip=False).images
    return [[f"img/{row.path.name}", row.label, row.patient] for row in images.itertuples()]


def delimited(delimiter):
    return "\n".join(delimiter.join(row) for row in [["image", "label", "patient"], *ROWS])


FORMS = {
    "clean": CLEAN,
    "semicolons": delimited(";"),
    "a sep line": "sep=;\n" + delimited(";"),
    "tabs": delimited("\t"),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r"),
    "Unicode text": delimited("\t").encode("utf-16"),
    "synonyms": CLEAN.replace("image,label,patient", "File Name,DIAGNOSIS,Patient ID"),
    "more synonyms": CLEAN.replace("image,label,patient", "image_path,class,subject_no."),
    "longer headings": CLEAN.replace("image,label,patient", "Image (png),Label (final),anon_patient_uid"),
    "distracting columns": "\n".join(
        f"{line},{more}"
        for line, more in zip(
            CLEAN.replace("patient", "Patient ID").splitlines(),
            ["Patient (age),phase,study_id,series_id", *["61,arterial,1,2"] * 3],
            strict=True,
        )
    ),
    "stray spaces": delimited(" \xa0; "),
    "spaces before quotes": CLEAN.replace(',"', ', "'),
    "title and empty rows": "Study of 2020, second round\n\n,,\n" + CLEAN.replace("7\n", "7\n,,\n\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "backslashes": CLEAN.replace("img/", ".\\img\\"),
    "bare names": CLEAN.replace("img/", "").replace(".png", ""),
    "other case in names": CLEAN.replace(".png", ".PNG"),
    "decomposed accents": CLEAN.replace("Ö", "O\u0308"),
    "two tables joined": CLEAN + CLEAN,
    "another order": "\n".join(CLEAN.splitlines()[:1] + CLEAN.splitlines()[:0:-1]),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_that_spreadsheets_save(folder, form):
    assert read(folder, FORMS[form]) == ROWS


def test_a_workbook(folder):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the first sheet"])
    sheet = book.create_sheet("labels")
    for row in [
        ["Title"],
        [],
        ["Image", "Label", "Patient"],
        ["img/a 1.png", 1.0, 7],
        ["img/b.png", 2],
        ["img/c.png", 1, 7],
    ]:
        sheet.append(row)
    sheet["C4"].number_format = "000"
    sheet.merge_cells("C4:C5")
    book.save(folder / "labels.xlsx")
    assert facts(folder) == [["img/a 1.png", "1", "007"], ["img/b.png", "2", "007"], ["img/c.png", "1", "7"]]


def test_a_class_typed_in_another_case_is_one_class(folder):
    text = "image,label\nimg/a 1.png,glioma\nimg/b.png,Glioma\nimg/c.png,glioma"
    assert {row[1] for row in read(folder, text)} == {"glioma"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "img\\b.png,None,7", "'Ödem' in row 3 but 'None' in row 5"),
        (CLEAN + "img/b.png,Ödem,8", "patient '7' in row 3 but '8' in row 5"),
        (CLEAN.replace("label", "lable"), "needs a column headed label, but has 'image', 'lable', 'patient'"),
        (CLEAN.replace("label,patient", "class,category"), "could each be the label"),
        (CLEAN.replace("Ödem", ""), "row 3: the label is empty"),
        (CLEAN.replace("Ödem", "#N/A"), "row 3: the label is a formula's error"),
        (CLEAN.replace(",7", ","), "row 3: the patient is empty"),
        (CLEAN.replace(",7", ",1.23457E+11"), "row 3: a spreadsheet has rounded"),
        (CLEAN.replace('"', ""), "row 4: it has more cells"),
        (CLEAN.replace("None,007", 'None,"007'), "row 2: .* quote"),
        (CLEAN.replace("patient", "split"), "the split is train, val or test"),
        (CLEAN.replace("patient", "patient_pseudonym"), "is 'patient_pseudonym' the patient's ID"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.replace("b.png", "gone.png"), "img/gone.png: the file does not exist"),
        ("image,label\n", "no rows"),
        ("", "needs a column"),
    ],
)
def test_what_is_ambiguous_is_named(folder, content, message):
    with pytest.raises(qx.QuanvexError, match=message):
        read(folder, content)


def test_a_fold_column_of_split_names_is_a_split(folder):
    (folder / "labels.csv").write_text("image,label,fold\nimg/b.png,x,Training\nimg/c.png,x,test")
    assert load_dataset(folder).images[["split", "fold"]].to_numpy().tolist() == [["train", ""], ["test", ""]]


def test_a_bare_name_that_fits_two_files_is_refused(folder):
    save_all(folder, ["other/b.png"])
    with pytest.raises(qx.QuanvexError, match="could be"):
        read(folder, "image,label\nb.png,x")
