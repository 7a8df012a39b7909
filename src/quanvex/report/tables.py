"""A run's summary as tables of text."""

from typing import Any

import pandas as pd

from quanvex.models.plan import member_name
from quanvex.models.recipe import DEFAULT_VARIANT

Summary = dict[str, Any]

METRICS = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "mcc": "MCC",
    "auc": "AUC",
    "brier": "Brier",
}
PER_CLASS = {"sensitivity": "Sensitivity", "specificity": "Specificity", "precision": "Precision", "f1": "F1"}

_DECIMALS = {"mcc", "auc", "brier"}


def titled(model: str, variant: str) -> str:
    return model if variant == DEFAULT_VARIANT else f"{model} ({variant.replace(',', ', ')})"


def estimate_text(estimate: dict[str, float | None], metric: str = "accuracy") -> str:
    value, low, high = estimate["value"], estimate["low"], estimate["high"]
    if value is None:
        return "undefined"
    scale, digits, unit = (1, 3, "") if metric in _DECIMALS else (100, 1, "%")
    interval = (
        "no interval" if low is None or high is None else f"{low * scale:.{digits}f} to {high * scale:.{digits}f}"
    )
    return f"{value * scale:.{digits}f}{unit} ({interval})"


def points(difference: float) -> str:
    return f"{100 * difference:+.1f}"


def p_text(p: float | None) -> str:
    return "undefined" if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}"


def scores(models: list[Summary], level: str = "metrics") -> pd.DataFrame:
    return pd.DataFrame(
        {"Model": titled(model["model"], model["variant"])}
        | {title: estimate_text(model[level][name], name) for name, title in METRICS.items()}
        for model in models
    )


def per_class(model: Summary, classes: list[str], level: str = "metrics") -> pd.DataFrame:
    return pd.DataFrame(
        {"Class": label} | {title: estimate_text(model[level][name][at]) for name, title in PER_CLASS.items()}
        for at, label in enumerate(classes)
    )


def comparisons(rows: list[Summary]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Against": row["control"],
            "Verdict": row["verdict"],
            "Difference, points": f"{points(row['difference'])} ({points(row['low'])} to {points(row['high'])})",
            "p (Holm)": p_text(row["p_holm"]),
            "Could have shown": f"{100 * row['detectable']:.1f} points",
        }
        for row in rows
    )


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.2f}"


def _t_test(test: Summary) -> dict[str, str]:
    interval = "" if test["low"] is None else f" ({points(test['low'])} to {points(test['high'])})"
    columns = {"Difference, points": points(test["difference"]) + interval, "t-test p": p_text(test["p"])}
    return columns | {"Cohen's d": _number(test["cohens_d"])}


def seed_tests(rows: list[Summary]) -> pd.DataFrame:
    return pd.DataFrame(
        {"Against": row["control"]}
        | _t_test(row["t_test"])
        | {"Wilcoxon p": p_text(row["wilcoxon"]["p"]), "Rank-biserial": _number(row["wilcoxon"]["rank_biserial"])}
        for row in rows
    )


def seed_tests_per_epoch(rows: list[Summary]) -> pd.DataFrame:
    return pd.DataFrame(
        {"Against": row["control"], "Epoch": epoch} | _t_test(test)
        for row in rows
        for epoch, test in enumerate(row["per_epoch"], start=1)
    )


def costs(models: list[Summary]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Model": model["model"],
            **{f"{part.title()} weights": f"{count:,}" for part, count in model["weights"].items()},
            "Epochs to converge": f"{model['epochs_to_converge']:.1f}",
            "Seconds per epoch": f"{model['seconds']['per_epoch']:.3f}",
        }
        for model in models
    )


def folds(sizes: dict[str, dict[str, int]]) -> pd.DataFrame:
    titles = {"train": "Training", "val": "Validation", "test": "Test"}
    return pd.DataFrame({"Fold": name} | {titles[p]: f"{n:,}" for p, n in fold.items()} for name, fold in sizes.items())


def remarks(models: list[Summary], classes: list[str]) -> list[str]:
    """Thresholds, kept norms and uncertainties, for the models that have them."""
    lines = []
    for model in models:
        parts = []
        if model["threshold"] is not None:
            parts.append(f"calls {classes[model['positive']]} from a probability of {model['threshold']:.3f}")
        if norm := model.get("kept_norm"):
            parts.append(
                f"keeps {norm['mean']:.1%} of the state's norm within its cutoff (at least {norm['least']:.1%})"
            )
        if spread := model.get("uncertainty"):
            right, wrong = ("undefined" if value is None else f"{value:.3f}" for value in spread.values())
            parts.append(f"has a posterior deviation of {right} when right and {wrong} when wrong")
        lines += [f"{model['model']} {', and '.join(parts)}."] * bool(parts)
    return lines


def best_trials(best: pd.DataFrame) -> pd.DataFrame:
    scores = best["balanced_accuracy"].map("{:.1%}".format)
    return pd.DataFrame({"Model": best["model"], "Trial": best["trial"], "Score": scores, "Settings": best["settings"]})


def left_out(counts: dict[str, int]) -> list[str]:
    return [f"{count:,} left out of the score: {reason}." for reason, count in counts.items()]


def overview(summary: Summary) -> pd.DataFrame:
    """What the command line prints."""
    verdicts = {(member_name(row["model"], row["control"]), row["variant"]): row for row in summary["comparisons"]}
    rows = []
    for model in summary["models"]:
        metrics, row = model["metrics"], verdicts.get((model["model"], model["variant"]))
        rows.append(
            {
                "Model": model["model"] if row else titled(model["model"], model["variant"]),
                "Accuracy": f"{metrics['accuracy']['value']:.1%}",
                "AUC": estimate_text(metrics["auc"], "auc").partition(" ")[0],
                "Balanced accuracy (95%)": estimate_text(metrics["balanced_accuracy"]),
                "Quantum model is": f"{row['verdict']} ({points(row['difference'])})" if row else "",
            }
        )
    return pd.DataFrame(rows)
