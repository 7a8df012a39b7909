"""Several runs next to each other."""

from collections import defaultdict
from dataclasses import asdict

import pandas as pd
from matplotlib.figure import Figure

from quanvex.report import figures, tables
from quanvex.report.html import render
from quanvex.report.page import answer, answers_table
from quanvex.report.tables import Summary
from quanvex.report.verdict import rows_of, simulated
from quanvex.stats.comparison import compare
from quanvex.study.results import Results


def side_by_side(runs: dict[str, tuple[Results, Summary]]) -> tuple[str, dict[str, pd.DataFrame], dict[str, Figure]]:
    """The page, with its tables and figures. Where folds match, each model is paired with the first on those folds."""
    answers: list[Summary] = []
    models, alike = [], defaultdict(list)
    for name, (results, summary) in runs.items():
        for outcome in (own for own in results.outcomes if not own.control):
            own = answer(outcome.experiment, summary)
            title = f"{len(answers) + 1}. {name}: {own['title']}{', paper protocol' * (summary['protocol'] == 'paper')}"
            answers.append(own | {"title": title})
            models.append(
                rows_of(outcome.experiment, summary["models"])[0] | {"model": f"{len(answers)}. {outcome.model}"}
            )
            alike[results.manifest.data, results.manifest.splits].append((title, outcome.predictions))

    pairs = []
    for (first, reference), *others in alike.values():
        found = compare(reference, [predictions for _, predictions in others])
        rows = [asdict(row) | {"control": title} for row, (title, _) in zip(found, others, strict=True)]
        pairs += [{"Model": first} | row for row in tables.comparisons(rows).to_dict("records")]
    made = {"runs": answers_table(answers)} | ({"paired": pd.DataFrame(pairs)} if pairs else {})
    drawn = {"runs": figures.against_controls(models)}
    notes = {name: [f"{summary['splits']['method']}.", *summary["notes"]] for name, (_, summary) in runs.items()}
    experiments = [own for results, _ in runs.values() for own in results.manifest.experiments]
    page = render(
        "comparison.html",
        tables=made,
        figure=figures.inline(drawn["runs"]),
        mixed=len(alike) > 1,
        notes=notes,
        simulated=simulated(experiments),
    )
    return page, made, drawn
