"""A run as users hold it in Python: its results, with a table, figures and a view for notebooks."""

from typing import Self

import pandas as pd
from matplotlib.figure import Figure

from quanvex.errors import unknown
from quanvex.plotting import style
from quanvex.reporting import sentences
from quanvex.reporting.html import render_part
from quanvex.reporting.sheets import data_sheet, make_sheet
from quanvex.reporting.summary import AGAINST_THE_MODEL, in_brief, in_full, rows_of_run
from quanvex.study.run import RunResult


class Run(RunResult):
    """One data set and its splits, with the results of every experiment on them. `qx.train` returns one.

    Printing it gives the table of the command line. A notebook also shows the verdicts.

    Attributes:
        path: The run folder.
        experiments: The results of each recipe and variant.
        classes: The names of the classes.
        positive: The class to detect, if the user named it or the names settle it.
        margin: The difference in balanced accuracy, as a share, within which two models are equivalent.
        protocol: "honest", or "paper" for a paper's split by image.
        split_method: How the splits were made, in words.
        notes: Remarks on the data and the splits.
        audit: What the audit of the data found.
        samples: The columns `image`, `patient`, `label` and `group` of every sample.
        by: The columns by whose subgroups each member is scored, as its `subgroups`.
        folds: For each fold by its name, the rows of `samples` in "train", "val" and "test".

    Examples:
        >>> import quanvex as qx
        >>> run = qx.Run.open("runs/first")
        >>> run.classes
        ['clear', 'ring', 'solid']
        >>> run.table["Model"].tolist()[1:]
        ['hqcnn:classical', 'hqcnn:separable', 'hqcnn:linear']
        >>> run.plot("roc").savefig("roc.pdf")
    """

    @classmethod
    def of(cls, result: RunResult) -> Self:
        """Return a run with these results, and with all that has been computed of them."""
        run = object.__new__(cls)
        vars(run).update(vars(result))
        return run

    @property
    def table(self) -> pd.DataFrame:
        """Return each member's scores with their intervals, and its test against the quantum model, as numbers."""
        return in_full(list(rows_of_run(self)), AGAINST_THE_MODEL)

    @property
    def brief_table(self) -> pd.DataFrame:
        """Return the table that the command line prints, as text."""
        return in_brief(list(rows_of_run(self)), AGAINST_THE_MODEL)

    def plot(self, name: str | None = None, *, experiment: int | str = 0) -> Figure:
        """Draw one of the report's figures.

        Args:
            name: The stem of its exported file, such as "roc", "confusion", "model" or "flow". By default it is the
                main figure, "differences". An unknown name gives an error that lists them all.
            experiment: The experiment's place in `experiments`, or its title.

        Returns:
            A Matplotlib figure. A notebook shows it, and `savefig` writes it.
        """
        by_title = {result.title: result for result in self.experiments}
        by_place = dict(enumerate(self.experiments))
        chosen = by_title.get(experiment) if isinstance(experiment, str) else by_place.get(experiment)
        if chosen is None:
            raise unknown("experiment", str(experiment), by_title)
        with style():
            drawn = make_sheet(self, chosen).figures | data_sheet(self)[1]
        if name is None:
            return drawn.get("differences", drawn["against-controls"])
        if name not in drawn:
            raise unknown("figure", name, drawn)
        return drawn[name]

    def __repr__(self) -> str:
        return f"{self.brief_table.to_string(index=False)}\n{self._whereabouts}"

    def _repr_html_(self) -> str:
        return render_part("notebook.html", run=self, cautions=sentences.cautions(self), whereabouts=self._whereabouts)

    @property
    def _whereabouts(self) -> str:
        return f"Report: {self.report}" if self.report.exists() else f"Run: {self.path}"
