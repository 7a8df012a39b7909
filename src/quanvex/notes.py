"""Sentences that a run keeps for its reader, each with a kind, so that no code has to recognise their wording."""

from dataclasses import dataclass
from enum import StrEnum


class NoteKind(StrEnum):
    """What a note is about."""

    USER = "user"
    DATA = "data"
    SPLIT = "split"
    PAPER_PROTOCOL = "paper protocol"
    AUDIT = "audit"
    SHORTCUT = "shortcut"
    PREDICTING_COLUMN = "predicting column"
    SIMILAR_IDS = "similar IDs"
    CONFLICTING_LABELS = "conflicting labels"


@dataclass(frozen=True)
class Note:
    """A remark on a run's data or splits, which names no file and no patient.

    Attributes:
        kind: What the note is about, such as "shortcut" or "split".
        text: One or more sentences.

    Examples:
        >>> import quanvex as qx
        >>> run = qx.Run.open("runs/first")
        >>> [note.text for note in run.audit if note.kind == "shortcut"]
        []
    """

    kind: NoteKind
    text: str

    def __str__(self) -> str:
        return self.text

    @property
    def outlives_the_splits(self) -> bool:
        """Say whether this is a finding of the audit that no choice of splits mends."""
        kinds = NoteKind.SHORTCUT, NoteKind.PREDICTING_COLUMN, NoteKind.SIMILAR_IDS, NoteKind.CONFLICTING_LABELS
        return self.kind in kinds
