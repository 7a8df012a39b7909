"""Remember which patients and images a search has seen, so that no score is ever reported on them."""

from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from quanvex.data.aliases import alias_keys
from quanvex.data.cache import is_cached, store
from quanvex.data.copies import copies_of
from quanvex.data.samples import Samples
from quanvex.data.signatures import BYTES, MISSED, recognised, signatures
from quanvex.files import digest


class SearchedPatients(BaseModel):
    """What `settings.toml` holds under `[seen]`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    patients: list[str]  # hashes
    images: list[Annotated[str, Field(pattern="^[0-9a-f]{64}$")]]  # signatures
    thumbnails: Path | None = None  # a file in the search's folder

    @staticmethod
    def of(samples: Samples, earlier: "SearchedPatients | None", folder: Path) -> "SearchedPatients":
        """Join these samples to what an `earlier` search saw, and keep the thumbnails of both in `folder`."""
        thumbnails = samples.thumbnails()
        patients = {code for hashes in _hashes(samples).values() for code in hashes}
        images = {row.tobytes().hex() for row in signatures(thumbnails)}
        if earlier:
            patients, images = {*patients, *earlier.patients}, {*images, *earlier.images}
            known = earlier.known()
            if known is None:
                return SearchedPatients(patients=sorted(patients), images=sorted(images))
            thumbnails = np.concatenate([known, thumbnails])
        path = folder / f"seen-{digest(sorted(images))}.npy"
        if not is_cached(path):
            store(path, thumbnails)
        return SearchedPatients(patients=sorted(patients), images=sorted(images), thumbnails=path)

    def known(self) -> np.ndarray | None:
        """Return the thumbnails of the seen images, or None if they are no longer at hand."""
        return np.load(self.thumbnails) if self.thumbnails and is_cached(self.thumbnails) else None

    def among(self, samples: Samples) -> tuple[np.ndarray, list[str]]:
        """Return the samples whose family holds a seen patient or a copy of a seen image, and notes on the check."""
        thumbnails, notes = samples.thumbnails(), []
        known = self.known()
        if known is not None:
            copies = copies_of(known, thumbnails)
        else:
            hashes = np.frombuffer(bytes.fromhex("".join(self.images)), np.uint8).reshape(-1, BYTES)
            # A run of format 1 has to get the splits that it began with.
            copies = recognised(thumbnails, hashes, mind_crowds=not samples.reading.format_1)
            notes.append(f"Without the search's thumbnails, its images were recognised by their hashes, {MISSED}.")
        seen = samples.with_any(copies)
        stored = set(self.patients)
        searched = [patient for patient, hashes in _hashes(samples).items() if hashes & stored]
        seen |= samples.table["patient"].isin(searched).to_numpy()
        return np.isin(samples.families, samples.families[seen]), notes


def _hashes(samples: Samples) -> dict[str, set[str]]:
    """Return for each patient the hashes of the ID, and of what it shares with IDs that may be the same person."""
    ids = sorted(set(samples.table["patient"]) - {""})
    return {
        patient: {digest("patient", patient.casefold()), *(digest("alias", *key) for key in enumerate(keys))}
        for patient, keys in zip(ids, alias_keys(ids), strict=True)
    }
