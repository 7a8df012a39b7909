"""The run folder: whose it is, who may write to it, and which models have finished in it."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from pydantic import ValidationError

from quanvex.arrays import load_arrays, save_arrays
from quanvex.data.intake import Intake
from quanvex.data.samples import Samples
from quanvex.data.splits import Splits
from quanvex.errors import QuanvexError, command, option
from quanvex.files import PARTIAL, as_json, private_folder, require_only, write
from quanvex.models import migrate
from quanvex.models.saved import read_versioned
from quanvex.notes import Note, NoteKind
from quanvex.outputs import Outputs
from quanvex.study.manifest import SEARCH, Manifest, TaskRecord
from quanvex.study.stored_samples import StoredSamples

PAGES = ("report.html", "cases.html")
RESULTS = ("predictions.csv", "results.json")

_LIBRARIES = ["quanvex", "torch", "numpy", "numba", "timm", "pillow", "pydicom", "nibabel", "scipy", "scikit-learn"]
_LOCK = ".quanvex-lock"
# What `train` and `search` write for the user.
_OUTPUTS = [*PAGES, *RESULTS, "settings.toml", "trials.csv", "search.html"]


class RunFolder:
    """The files of one run, or of one search. It need not exist yet."""

    def __init__(self, path: Path) -> None:
        self.path, self.tasks, self.models = path, path.absolute() / "tasks", path.absolute() / "model"
        self.samples, self._manifest = StoredSamples(self.tasks, self.models), path / "run.json"
        self.outputs, self.measurements = Outputs(path), path.absolute() / "measurements"

    @property
    def is_run(self) -> bool:
        return self._manifest.is_file()

    def result_file(self, key: str) -> Path:
        return self.tasks / f"{key}.safetensors"

    def save_result(self, key: str, arrays: dict[str, np.ndarray], record: TaskRecord) -> None:
        save_arrays(self.result_file(key), arrays, record.model_dump())

    def load_result(self, key: str) -> tuple[dict[str, np.ndarray], TaskRecord]:
        arrays, record = load_arrays(self.result_file(key))
        return arrays, TaskRecord.model_validate(record)

    def holds(self, samples: Samples) -> bool:
        """Say whether this is a run on these very samples, wherever their files now lie."""
        if not self.is_run:
            return False
        manifest = self.read()
        if manifest.reading.format_1:
            return manifest.data == migrate.fingerprint(samples, self.samples.table())
        return manifest.data == samples.fingerprint

    def fingerprint_of(self, samples: Samples) -> str:
        """Return the data's fingerprint, from which tasks get their names. A run keeps the one that it began with."""
        return self.read().data if self.holds(samples) else samples.fingerprint

    def with_stored_groups(self, samples: Samples) -> Samples:
        """Give the run's own samples the groups that it began with, so that it keeps its splits on any machine."""
        stored = self.samples.table() if self.holds(samples) else None
        if stored is None:
            return samples
        return samples.with_columns(group=stored["group"], family=stored.get("family", stored["group"]))

    def fresh_manifest(
        self, samples: Samples, splits: Splits, protocol: str, notes: list[Note], audit: list[Note]
    ) -> Manifest:
        """Return the manifest that a new run on these samples and splits would start with."""
        intake = Intake.of(len(np.unique(samples.image_numbers)), samples.dataset.exclusions)
        return Manifest(
            data=self.fingerprint_of(samples),
            splits=splits.fingerprint,
            protocol=protocol,
            method=splits.method,
            classes=samples.classes,
            reading=samples.reading,
            notes=notes,
            audit=audit,
            stand_ins=samples.stand_ins,
            labelling=samples.dataset.labelling,
            images=None if samples.reading.unit == "image" else intake.used,
            intake=intake,
            versions={"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        )

    def read(self) -> Manifest:
        if not self.is_run:
            raise QuanvexError(f"{self.path} is not a run. Give a folder that {command('train')} has written.")
        try:
            return Manifest.model_validate(read_versioned(self._manifest))
        except ValidationError as error:
            raise QuanvexError(f"{self._manifest} is damaged, or was not written by Quanvex.") from error

    def write(self, manifest: Manifest) -> None:
        write(self._manifest, as_json(manifest.model_dump(mode="json")))

    def remove_pages(self) -> None:
        """Take away the pages, which would show something else than the run has."""
        for page in PAGES:
            self.outputs.remove(page)

    def require_usable(self) -> None:
        """Refuse a path that holds anything but a run, and a run whose outputs were edited."""
        if self.is_run:
            self.read()
            for name in _OUTPUTS:
                self.outputs.require_replaceable(name)
        elif self.path.is_dir():
            require_only(self.path, lambda name: name == _LOCK)
        elif self.path.exists():
            raise QuanvexError(f"{self.path} is a file. Choose a new folder.")

    def continued(self, new: Manifest) -> Manifest:
        """Return the stored manifest if it is of the same data and splits, or `new` if there is none."""
        self.require_usable()
        if not self.is_run:
            return new
        old = self.read()
        if old.protocol != new.protocol and (old.protocol.startswith(SEARCH) or new.protocol.startswith(SEARCH)):
            raise QuanvexError(f"{self.path} holds another kind of run ({old.protocol}). Choose a new folder.")
        if old.reading.unit != new.reading.unit:
            raise QuanvexError(
                f"{self.path} holds a run by {old.reading.unit}. Leave {option('unit')} out, or choose a new folder."
            )
        if old.reading != new.reading:
            raise QuanvexError(f"{self.path} holds a run with another CT window. Leave it out, or choose a new folder.")
        if old.data != new.data:
            how = ", or on these as an earlier release read them" if old.reading.format_1 else ""
            raise QuanvexError(
                f"{self.path} holds a run on other images, labels or patients{how}. Choose a new folder."
            )
        if (old.splits, old.protocol) != (new.splits, new.protocol):
            raise QuanvexError(f"{self.path} holds a run with other splits ({old.method}). Choose a new folder.")
        added = [note for note in new.notes if note.kind == NoteKind.USER and note not in old.notes]
        given = new.model_dump(include={"positive", "margin"}, exclude_unset=True)
        if new.by:
            kept = [note for note in old.audit if note.kind != NoteKind.PREDICTING_COLUMN]
            warnings = [note for note in new.audit if note.kind == NoteKind.PREDICTING_COLUMN]
            given |= {"by": new.by, "audit": kept + warnings}
        if new.labelling.columns:
            given["labelling"] = new.labelling
        return old.model_copy(update={"notes": added + old.notes, **given})

    def start(self, new: Manifest) -> Manifest:
        """Claim the folder, and return its manifest. Call this under the lock."""
        manifest = self.continued(new)
        self.write(manifest)
        for folder in (self.tasks, self.models):
            private_folder(folder)
        return manifest

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The system frees the lock when a process dies."""
        lock = FileLock(private_folder(self.path) / _LOCK, timeout=0, mode=0o600)
        try:
            lock.acquire()
        except Timeout:
            raise QuanvexError(
                f"Another command is writing to {self.path}. Wait for it, or choose a new folder."
            ) from None
        try:
            self.path.chmod(0o700)
            for folder in (self.path, self.tasks, self.models):
                for leftover in folder.glob(f"*{PARTIAL}"):
                    leftover.unlink(missing_ok=True)
            yield
        finally:
            lock.release()
