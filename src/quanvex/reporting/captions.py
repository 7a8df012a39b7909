"""The caption of each table and figure, by the stem of its file. The page and the LaTeX supplement share them."""

import re

_NO_COMPLIANCE = (
    "The topics are paraphrased, so read the published item too. Blanks are for the authors. A filled row does not "
    "show that a manuscript complies."
)
_LEAD = "with its 95% interval over patients and seeds, before the correction for several comparisons"

TABLES = {
    "comparisons": "The model against each other one, in balanced accuracy on the same samples, with 95% intervals. "
    "The verdict follows the p-value after Holm's correction.",
    "auc-comparisons": "The same paired comparisons in AUC, in hundredths.",
    "members": "The model and its controls, with their heads and their numbers of trained weights.",
    "scores": "Scores on the held-out samples, as means over seeds with 95% intervals.",
    "per-class": "Scores for each class against the rest, with 95% intervals.",
    "saved-scores": "Scores of the saved models, which are those of the first seed.",
    "patient-scores": "Scores with one answer for each patient, from the mean probabilities of their samples.",
    "patient-per-class": "The model's scores for each class, with one answer for each patient.",
    "operating-points": "Sensitivity at stated specificities, and the reverse, with 95% intervals.",
    "predictive-values": "Predictive values at the prevalence in these data, with 95% intervals.",
    "subgroups": "The model's scores in each subgroup. The 95% intervals are not corrected for their number.",
    "referral": "Accuracy on the remaining cases if the least sure ones go to a person, with its deviation over seeds.",
    "costs": "Trained weights, how far training moved a circuit's weights, and the cost of training.",
    "seed-tests": "Tests over seeds alone, in balanced accuracy. They treat the test patients as fixed.",
    "seed-tests-per-epoch": "Tests over seeds alone at each epoch, in validation accuracy.",
    "characteristics": "What each part of the split holds. A group is a patient with every copy of their images. "
    "Classes and subgroups are counted in samples, before any share of the training data is drawn. Where a part has "
    "under ten patients of a subgroup, only the totals are given.",
    "learning-curve": "The model and its twin at each share of the training patients, with 95% intervals.",
    "claim-2024": f"The checklist CLAIM 2024, of Tejani et al. {_NO_COMPLIANCE}",
    "tripod-ai": f"The checklist TRIPOD+AI, of Collins et al. {_NO_COMPLIANCE}",
}

FIGURES = {
    "differences": f"The model's lead in balanced accuracy over each other one, {_LEAD}. An interval within any "
    "shaded band shows equivalence.",
    "auc-differences": f"The model's lead in AUC, in hundredths, {_LEAD}.",
    "against-controls": "Each model's own balanced accuracy. These intervals may overlap even where the paired test "
    "finds a difference.",
    "model": "The model's stages, from an image to its probabilities. Those with a circuit are blue.",
    "circuit": "The circuit, with time running to the right. Its inputs are called x, and its weights w.",
    "subgroups": "The model's balanced accuracy in each subgroup, with its 95% interval.",
    "confusion": "Confusion matrix, as a mean over seeds that is rounded so that each row adds up to its class.",
    "confusion-classical": "Confusion matrix of the classical twin.",
    "roc": "ROC curves, as means over folds and seeds.",
    "roc-per-class": "The model's ROC curve for each class against the rest.",
    "reliability": "Calibration: how often the most probable class is right, against its probability.",
    "referral": "Accuracy against the share of cases that go to a person. Bands span the seeds.",
    "training-loss": "Training loss, as a mean over folds. Bands span the seeds.",
    "validation-accuracy": "Validation accuracy, as a mean over folds. Bands span the seeds.",
    "momentum": "The momentum that the adaptive optimiser chose.",
    "convergence": "The first epoch within one point of the best validation accuracy, and the time of an epoch.",
    "weights": "Balanced accuracy and its 95% interval, against the size of the head.",
    "seeds": "The balanced accuracy of each seed.",
    "effect-sizes": "Cohen's d over seeds at each epoch, in validation accuracy.",
    "flow": "The images that were found, left out and used, and where the split put the samples, before any "
    "share of the training data is drawn.",
    "learning-curve": "Balanced accuracy against the number of training samples, with the model's 95% interval.",
}


def table_caption(stem: str) -> str:
    """Return a table's caption. One of a numbered series, such as `learning-curve-2`, has that of the series."""
    return TABLES.get(stem) or TABLES[_series(stem)]


def figure_caption(stem: str) -> str:
    """Return a figure's caption, likewise."""
    return FIGURES.get(stem) or FIGURES[_series(stem)]


def _series(stem: str) -> str:
    return re.sub(r"-\d+$", "", stem)
