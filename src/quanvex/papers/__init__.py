"""Each paper's experiments, its published figures, and the rules by which its claims are judged."""

from quanvex.errors import unknown
from quanvex.papers.adaptive import Adaptive
from quanvex.papers.cv_qnn import CvQnn
from quanvex.papers.fusion import Fusion
from quanvex.papers.hqcnn import Hqcnn
from quanvex.papers.paper import Paper

PAPERS: dict[str, type[Paper]] = {paper.RECIPE: paper for paper in (Hqcnn, Adaptive, Fusion, CvQnn)}


def paper_named(name: str) -> type[Paper]:
    if name not in PAPERS:
        raise unknown("paper", name, PAPERS)
    return PAPERS[name]
