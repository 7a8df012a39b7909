"""Remember by hash which patients and images a search has seen, so that no score is ever reported on them."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from quanvex.data.dataset import Dataset
from quanvex.data.signatures import BYTES, recognised, signatures
from quanvex.data.survey import THUMBNAIL
from quanvex.files import digest


class Seen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    patients: list[str]
    images: list[Annotated[str, Field(pattern="^[0-9a-f]{64}$")]]  # signatures

    @staticmethod
    def of(dataset: Dataset) -> "Seen":
        hashes = signatures(dataset.thumbnails)
        patients = {_hashed(patient) for patient in dataset.images["patient"] if patient}
        return Seen(patients=sorted(patients), images=[row.tobytes().hex() for row in hashes])

    def joined(self, other: "Seen | None") -> "Seen":
        if other is None:
            return self
        return Seen(patients=sorted({*self.patients, *other.patients}), images=sorted({*self.images, *other.images}))

    def among(self, dataset: Dataset) -> np.ndarray:
        """The samples whose group holds a seen patient or a copy of a seen image, under whatever name."""
        known = np.frombuffer(bytes.fromhex("".join(self.images)), np.uint8).reshape(-1, BYTES)
        copies = (
            recognised(dataset.thumbnails.reshape(-1, THUMBNAIL, THUMBNAIL), known).reshape(len(dataset), -1).any(1)
        )
        seen = copies | dataset.images["patient"].map(_hashed).isin(self.patients).to_numpy()
        return np.isin(dataset.groups, dataset.groups[seen])


def _hashed(patient: str) -> str:
    return digest("patient", patient.casefold())
