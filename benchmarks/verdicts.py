"""Simulate patients and models with known scores, and count how often Quanvex's intervals and verdicts are right.

Usage: python benchmarks/verdicts.py [RUNS]
"""

import sys
from pathlib import Path

from joblib import Parallel, delayed

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import cohorts

POSITIVES = (5, 10, 20, 50, 100)
SENSITIVITIES = (0.3, 0.6, 0.85)
SIGNALS = {"noise": 0, "a weak signal": 0.1, "a clear signal": 0.3}
NULLS = {
    "100 patients a class": {},
    "and seeds whose skill varies by 4 points": {"luck": 0.15},
    "10 patients in one class, with slices": {"positives": 10, "slices": True},
}


def main(runs):
    parallel = Parallel(n_jobs=-1)
    print("| Patients in the rare class | Balanced accuracy | Sensitivity | AUC |\n|--:|--:|--:|--:|")
    for positives in POSITIVES:
        found = parallel(
            delayed(cohorts.coverage)(runs, positives, sensitivity, slices=slices, seeds=seeds)
            for sensitivity in SENSITIVITIES
            for slices, seeds in [(False, 1), (True, 3)]
        )
        ranges = [sorted(100 * of_case[metric] for of_case in found) for metric in found[0]]
        print(
            f"| {positives} | {' | '.join(f'{shares[0]:.1f} to {shares[-1]:.1f}%' for shares in ranges)} |", flush=True
        )

    print("\n| Runs with any direction, among equal models | 1 variant | 12 variants |\n|---|--:|--:|")
    shares = parallel(
        delayed(cohorts.false_directions)(runs, variants, **options)
        for variants in (12, 1)
        for options in NULLS.values()
    )
    for place, title in enumerate(NULLS):
        print(f"| {title} | {shares[len(NULLS) + place]:.1%} | {shares[place]:.1%} |")

    print("\n| Cross-validation on | Runs with any direction | 95% intervals that cover | 99% |\n|---|--:|--:|--:|")
    found = parallel(delayed(cohorts.cross_validated)(runs, signal) for signal in SIGNALS.values())
    for title, shares in zip(SIGNALS, found, strict=True):
        print(f"| {title} | {' | '.join(f'{share:.1%}' for share in shares)} |")

    alike, independent = parallel(delayed(cohorts.power)(runs, independent_seeds=choice) for choice in (False, True))
    print(
        f"\nA gain of 10 points is found in {alike:.1%} of runs, and in {independent:.1%} if seeds err independently."
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
