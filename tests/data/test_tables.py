import tracemalloc
import zipfile

import openpyxl
import pytest
from scans import save_all

import quanvex as qx
from quanvex.data import tables
from quanvex.data.loading import load_dataset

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
    "a long ID heading": CLEAN.replace("patient", "Patient identification number"),
    "distracting columns": "\n".join(
        f"{line},{more}"
        for line, more in zip(
            CLEAN.replace("patient", "Patient ID").splitlines(),
            ["Patient (age),phase,study_id,series_id", *["61,arterial,1,2"] * 3],
            strict=True,
        )
    ),
    "a note of several lines": CLEAN.replace("patient", "patient,note").replace(
        "007", '007,"soft, round\nsee img, b, c\nb"'
    ),
    "a quote within a note": CLEAN.replace("patient", "patient,note").replace("007", '007,about 2" wide'),
    "a long encoded mask": CLEAN.replace("patient", "patient,rle").replace("007", "007," + "12 7 " * 40_000),
    "8,000 columns": "".join(
        line
        + "".join(f",original_firstorder_{at}" if not row else ",0.123456789012345678" for at in range(8000))
        + "\n"
        for row, line in enumerate(CLEAN.splitlines())
    ),
    "notes on the patient": CLEAN.replace("patient", "patient_id,Patient notes,patient_nodule_id"),
    "a stop after a label": CLEAN.replace("c.png,None", "c.png,none."),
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
        (CLEAN.replace("label", "site"), "no column that is plainly the label"),
        (CLEAN.replace("label,patient", "class,category"), "could each be the label"),
        (CLEAN.replace("Ödem", ""), "row 3: the label is empty"),
        (CLEAN.replace("Ödem", "#N/A"), "row 3: the label is a formula's error"),
        (CLEAN.replace(",7", ","), "row 3: the patient is empty"),
        (CLEAN.replace(",7", ",1.23457E+11"), "row 3: a spreadsheet has rounded"),
        (CLEAN.replace('"', ""), "row 4: it has more cells"),
        (CLEAN.replace("None,007", 'None,"007'), "row 2: .* quote"),
        (CLEAN.replace("patient", "split"), "the split is train, val or test"),
        (CLEAN.replace("patient", "patient_pseudonym"), "columns={'patient': 'patient_pseudonym'}"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.replace("b.png", "gone.png"), "img/gone.png: the file does not exist"),
        *((CLEAN.replace("Ödem", mark), "row 3 of the table.*not known") for mark in ["?", "n/a", "NA", "-", "None?"]),
        (CLEAN.replace("Ödem", "None|Mass"), "row 3 of the table.*several findings"),
        (CLEAN.replace("Ödem", "Mass; None"), "several findings"),
        (CLEAN.replace("patient", "patient_nodule_id"), "'patient_nodule_id', which may be the patient's ID"),
        ('image,label,note\nimg/c.png,x,"big\nimg/b.png,y,\n', r"row 2: a quote .* column 3, so the row of img/b.png"),
        ('note,image,label\n"big,img/c.png,x\n2",img/b.png,y\n', "row 2: a quote .* column 1"),
        ('image,label,note\n/old/img/c.png,x,"big\n/old/img/b.png,y,\n', "row 2: a quote"),
        ('image,label,"note\nimg/c.png,x,2"\nimg/b.png,y,\n', "row 1: a quote"),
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


@pytest.mark.parametrize("heading", ["Patient notes", "patient_nodule_id", "patient_no_visits", "inpatient_no"])
def test_a_heading_that_only_begins_like_a_patients_id_leaves_the_case_in_force(folder, heading):
    text = f"image,label,case_id,{heading}\nimg/a 1.png,x,C1,u\nimg/b.png,y,C1,v\nimg/c.png,x,C2,w"
    assert [row[2] for row in read(folder, text)] == ["C1", "C1", "C2"]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["no tumor", "No_Tumor", "no tumor"], 1),
        (["+", "-", "+"], 2),
        (["Grade I-II", "Grade III", "Grade I II"], 2),
        (["A-B", "AB", "A"], 3),
        (["HER2+", "HER2-", "HER2"], 3),
        (["grade 1", "grade -1", "grade 1.5"], 3),
        (["carcinoma, ductal", "carcinoma, lobular", "carcinoma"], 3),
    ],
)
def test_only_labels_that_mean_the_same_are_one_class(folder, labels, classes):
    text = "\n".join(["image;label", *(f"{row[0]};{label}" for row, label in zip(ROWS, labels, strict=True))])
    assert len({row[1] for row in read(folder, text)}) == classes


def test_absolute_paths_follow_the_table_when_all_their_files_do(folder):
    for old in ("/gone/study/", "D:\\study\\"):
        assert read(folder, CLEAN.replace("img/", f"{old}img/")) == ROWS
    with pytest.raises(qx.QuanvexError, match="3 of 3 images cannot be read"):
        read(folder, CLEAN.replace("img/", "/gone/img/").replace("c.png", "other.png"))


def test_a_table_takes_far_less_memory_than_its_size(folder):
    (folder / "wide.csv").write_text("image,label,more\n" + f"img/b.png,x,{'z' * 2000}\n" * 10_000)
    tracemalloc.start()
    entries = tables.read_table(folder / "wide.csv").entries
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(entries) == 1
    assert peak < 4e6


def test_too_many_rows_and_a_workbook_that_unpacks_too_large_are_refused(folder, monkeypatch):
    with zipfile.ZipFile(folder / "big.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/worksheets/sheet1.xml", bytes(201_000_000))
    with pytest.raises(qx.QuanvexError, match="once unpacked"):
        facts(folder / "big.xlsx")
    monkeypatch.setattr(tables, "MAX_ROWS", 2)
    with pytest.raises(qx.QuanvexError, match="more rows than"):
        read(folder, CLEAN)


def test_a_formatted_cell_in_the_far_corner_of_a_workbook(folder):
    book = openpyxl.Workbook()
    for row in [["image", "label", "patient"], *ROWS]:
        book.active.append(row)
    book.active["XFD1048576"].number_format = "0.00"
    book.save(folder / "labels.xlsx")
    assert facts(folder) == ROWS
