"""Public data sets by name: download, check and unpack."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from quanvex.data.cache import cache_folder
from quanvex.data.downloads import download
from quanvex.errors import cannot_write
from quanvex.files import private_folder, write
from quanvex.progress import Reporter


@dataclass(frozen=True)
class PublicSet:
    """A data set that can be given by name: whom to cite for it, and where its files are."""

    credit: str
    files: dict[str, tuple[str, str]]  # name: (address, MD5)
    classes: tuple[str, ...] = ()  # names for the labels 0, 1, ...


def _medmnist(name: str, md5: str, classes: str) -> PublicSet:
    licence = "CC BY-NC 4.0" if name == "dermamnist" else "CC BY 4.0"
    address = f"https://zenodo.org/records/10519652/files/{name}.npz?download=1"
    credit = f'Yang et al., "MedMNIST v2", {licence}. Please also cite the source of {name}, given at medmnist.com.'
    return PublicSet(credit, {f"{name}.npz": (address, md5)}, tuple(classes.split(", ")))


# name: (figshare's number for the file, MD5)
_FIGSHARE = {
    "brainTumorDataPublic_1-766.zip": (3381290, "74b949ad33f042e6e103523091cd1428"),
    "brainTumorDataPublic_767-1532.zip": (3381296, "7e8a875500d2c8a346f270538e29890e"),
    "brainTumorDataPublic_1533-2298.zip": (3381293, "8227bf6080cb71f15a88be8d25c79ae7"),
    "brainTumorDataPublic_2299-3064.zip": (3381302, "b378a80d6174e5317d59eb28430c6652"),
    "cvind.mat": (7005344, "5ea82eb3212c9fcb84290ccf0beb486d"),
}

_ORGANS = "bladder, left femur, right femur, heart, left kidney, right kidney, liver, "
_ORGANS += "left lung, right lung, pancreas, spleen"
# name: (MD5, classes in the order of their labels)
_MEDMNIST = {
    "bloodmnist": (
        "7053d0359d879ad8a5505303e11de1dc",
        "basophil, eosinophil, erythroblast, immature granulocyte, lymphocyte, monocyte, neutrophil, platelet",
    ),
    "breastmnist": ("750601b1f35ba3300ea97c75c52ff8f6", "malignant, normal or benign"),
    "dermamnist": (
        "0744692d530f8e62ec473284d019b0c7",
        "actinic keratosis, basal cell carcinoma, benign keratosis, dermatofibroma, melanoma, melanocytic naevus, "
        "vascular lesion",
    ),
    "octmnist": (
        "c68d92d5b585d8d81f7112f81e2d0842",
        "choroidal neovascularisation, diabetic macular oedema, drusen, normal",
    ),
    "organamnist": ("68e3f8846a6bd62f0c9bf841c0d9eacc", _ORGANS),
    "organcmnist": ("b9ceb9546e10131b32923c5bbeaea2b1", _ORGANS),
    "organsmnist": ("9ab87b696fb54e2a387ebe992d6ed5f1", _ORGANS),
    "pathmnist": (
        "a8b06965200029087d5bd730944a56c1",
        "adipose, background, debris, lymphocytes, mucus, smooth muscle, normal mucosa, cancer stroma, adenocarcinoma",
    ),
    "pneumoniamnist": ("28209eda62fecd6e6a2d98b1501bb15f", "normal, pneumonia"),
    "retinamnist": ("bd4c0672f1bba3e3a89f0e4e876791e4", "grade 0, grade 1, grade 2, grade 3, grade 4"),
    "tissuemnist": (
        "ebe78ee8b05294063de985d821c1c34b",
        "collecting duct, distal tubule, glomerular endothelium, interstitial endothelium, leukocytes, podocytes, "
        "proximal tubule, thick ascending limb",
    ),
    "vesselmnist3d": ("b41fd4f7e7e2feedddb201585ecafa1b", "vessel, aneurysm"),
}

PUBLIC_SETS = {
    "figshare-brain": PublicSet(
        'Jun Cheng, "brain tumor dataset", figshare, doi:10.6084/m9.figshare.1512427, CC BY 4.0.',
        {name: (f"https://ndownloader.figshare.com/files/{number}", md5) for name, (number, md5) in _FIGSHARE.items()},
    ),
    **{name: _medmnist(name, md5, classes) for name, (md5, classes) in _MEDMNIST.items()},
}


def fetch(name: str, reporter: Reporter) -> Path:
    """Return the folder that holds a public set, which is downloaded on first use."""
    import pooch  # Only public sets need it.

    folder = private_folder(cache_folder("downloads") / name)
    with FileLock(folder / ".lock"):
        for file, (address, md5) in PUBLIC_SETS[name].files.items():
            path = folder / file
            unpacked_mark = folder / f".{file}.unpacked"  # It stands for a zip file, which is deleted once unpacked.
            if unpacked_mark.exists():
                continue
            try:
                if not path.exists() or pooch.file_hash(str(path), "md5") != md5:
                    download(address, f"md5:{md5}", path, reporter, "give the path to it as DATA")
                if path.suffix == ".zip":
                    with zipfile.ZipFile(path) as archive:
                        archive.extractall(folder)
                    write(unpacked_mark, b"")
                    path.unlink()
            except OSError as error:
                raise cannot_write(path, error) from error
    return folder
