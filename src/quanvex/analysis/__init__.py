"""What a circuit can and cannot do."""

from quanvex.analysis.separable import separable
from quanvex.analysis.summary import Analysis, analyse

__all__ = ["Analysis", "analyse", "separable"]
