"""The one rule for what is a copy of an image, shared by splits, `search` and `evaluate`."""

from quanvex.data.copies.finder import copies_of, find_copies

__all__ = ["copies_of", "find_copies"]
