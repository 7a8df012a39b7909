"""What the user says of a label table: which column is which, and which finding is to be detected."""

from collections.abc import Mapping
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field

from quanvex.errors import QuanvexError, unknown

ROLES = ("image", "label", "patient", "fold", "split", "modality", "case", "volume")
NO_COLUMN = "none"  # As a heading, it says that no column has the role.

Uncertain = Literal["positive", "negative", "skip"]


class Labelling(BaseModel):
    """How a label table becomes classes. A run keeps it, and reads later tables likewise.

    Attributes:
        columns: The heading of the column for each role that the user named.
        positive: The class or the finding that the user named.
        is_finding: Whether the task is `positive` against the rest, since an image may have several findings.
        uncertain: What becomes of a row whose finding is uncertain.
        header: A hash of the table's headings.
        earlier_columns: A stored run's `columns`, which count only where a table has those headings. That no column
            has a role counts only for a table with the same `header`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    columns: dict[str, str] = {}
    positive: str | None = None
    is_finding: bool = False
    uncertain: Uncertain | None = None
    header: str = ""
    earlier_columns: dict[str, str] = Field(default={}, exclude=True)

    @classmethod
    def of(cls, columns: Mapping[str, Any] | None = None, positive: object = None, uncertain: Any = None) -> Self:
        """Check what a call was given."""
        if not isinstance(columns, Mapping | None):
            raise QuanvexError(f"Columns are a dictionary such as {{'label': 'pathology'}}, but got {columns!r}.")
        named = {str(role).strip().casefold(): str(heading) for role, heading in (columns or {}).items()}
        for role in named:
            if role not in ROLES:
                raise unknown("role of a column", role, ROLES)
        if uncertain is not None and uncertain not in get_args(Uncertain):
            raise unknown("choice for uncertain findings", str(uncertain), get_args(Uncertain))
        return cls(columns=named, positive=None if positive is None else str(positive), uncertain=uncertain)

    def after(self, stored: "Labelling") -> "Labelling":
        """Fill in what the user has left out with what a run was trained with."""
        return Labelling(
            columns=self.columns,
            positive=self.positive or (stored.positive if stored.is_finding else None),
            is_finding=stored.is_finding,
            uncertain=self.uncertain or stored.uncertain,
            header=stored.header,
            earlier_columns=stored.columns,
        )
