"""A saved model's predictions, into a CSV file."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from quanvex.files import as_csv
from quanvex.inference.model import load
from quanvex.outputs import Outputs
from quanvex.progress import Reporter


def write_predictions(
    run: Path,
    sources: Iterable[str],
    out: Path,
    *,
    heatmaps: Path | None,
    layer: str | None,
    model: str | None,
    variant: str | None,
    device: str,
    trust: bool,
    unit: str | None,
    columns: Mapping[str, str] | None,
    patient_pattern: str | None,
    answer_all: bool,
) -> pd.DataFrame:
    """Load a model and write its predictions. Only an earlier such file is replaced, and not if it was edited."""
    outputs = Outputs(out.parent)
    outputs.require_replaceable(out.name, "image,status,predicted,")
    trained = load(run, model=model, variant=variant, device=device, trust=trust)
    table = trained.predict(
        sources,
        heatmaps=heatmaps,
        layer=layer,
        unit=unit,
        columns=columns,
        patient_pattern=patient_pattern,
        answer_all=answer_all,
        reporter=Reporter(),
    )
    outputs.write(out.name, as_csv(table))
    return table
