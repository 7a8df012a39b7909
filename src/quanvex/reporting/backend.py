"""The tables and sentences on a model's scores on a backend."""

import pandas as pd

from quanvex.backends.mitigation import NONE, TITLES
from quanvex.inference.backend_job import BackendResult
from quanvex.reporting import cells, tables

_METRICS = ["balanced_accuracy", "accuracy", "auc"]


def backend_table(backend: BackendResult | None) -> pd.DataFrame:
    """Put the ideal, the raw and the mitigated scores side by side, with what each cost."""
    if backend is None:
        return pd.DataFrame()
    rows = [{"Circuits": "simulated without noise", **tables.score_cells(backend.noiseless_metrics, _METRICS)}]
    for result in [backend, *backend.mitigated]:
        title = result.method
        if result.method == NONE:
            title = "with the backend's mitigation" if backend.own_mitigation else "raw"
        deviation = 100 * result.shot_deviation["balanced_accuracy"]
        rows.append(
            {
                "Circuits": title,
                **tables.score_cells(result.metrics, _METRICS),
                "Deviation": cells.Cell(f"± {deviation:.1f}", {", points": deviation}),
                "Changed": cells.number(result.changed),
                "Sent": cells.number(result.circuits),
                "Shots": cells.number(result.total_shots),
            }
        )
    return pd.DataFrame(rows).fillna("")


def compiled_table(backend: BackendResult | None) -> pd.DataFrame:
    """Make a row for each different circuit, as the backend ran it."""
    return pd.DataFrame(
        {
            "Qubits": circuit["qubits"],
            "Physical qubits": " ".join(map(str, circuit["layout"])) if circuit["layout"] else "as written",
            "Depth": circuit["depth"],
            "Two-qubit gates": circuit["two_qubit_gates"],
        }
        for circuit in (backend.compiled if backend else [])
    )


def backend_sentences(backend: BackendResult | None) -> list[str]:
    """Say where the circuits ran, under which options, and what each row of the table is."""
    if backend is None:
        return []
    sentences = [f"The circuits ran on {backend.name}, with {backend.shots:,} shots each."]
    if backend.options:
        sentences.append(f"Its options: {', '.join(f'{name}={value}' for name, value in backend.options.items())}.")
    if backend.own_mitigation:
        sentences.append(
            f"No row is the device's own: every value has the backend's {' and '.join(backend.own_mitigation)}."
        )
    sentences += [f"The row {result.method} has {TITLES[result.method]}." for result in backend.mitigated]
    return [*sentences, "Changed counts the answers that differ from those without noise, and Sent the circuits."]
