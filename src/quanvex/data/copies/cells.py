"""The nearest of many unit vectors, by an inverted file: a query meets only the cells whose centres are nearest."""

import numpy as np

_CELL = 512  # vectors, on average
_BLOCKS = 32
_TILE = 2048


class Cells:
    """Each query is compared with about `compared` of the vectors, or with all if there are no more than that.

    Only the `depth` best of a cell stay in the running, which is far quicker than sorting.
    """

    def __init__(self, vectors: np.ndarray, *, compared: int, depth: int) -> None:
        self._vectors, self._depth, count = vectors, depth, len(vectors)
        if count <= compared:  # Neighbours in the data, which are often alike, go to different cells.
            cells = np.arange(count) % _BLOCKS
            self._probes = np.broadcast_to(np.arange(_BLOCKS), (count, _BLOCKS))
        else:
            closeness = _centres(vectors, count // _CELL).T
            tiles = (vectors[start : start + _TILE] @ closeness for start in range(0, count, _TILE))
            self._probes = np.concatenate([np.argsort(-tile, axis=1)[:, : compared // _CELL].copy() for tile in tiles])
            cells = self._probes[:, 0]
        self._members = {cell: np.flatnonzero(cells == cell) for cell in np.unique(cells).tolist()}

    def nearest(self, asking: np.ndarray, sets: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the `count` nearest rows for each row that is `asking`, or -1, and their dot products with it.

        `sets` has a number for each row. Rows of the same set are never returned.
        """
        probes = self._probes[asking]
        rows = np.full((*probes.shape, self._depth), -1, np.int32)
        products = np.full(rows.shape, -np.inf, np.float32)
        for cell, members in self._members.items():
            queries, places = np.divmod(np.flatnonzero(probes == cell), probes.shape[1])
            vectors = self._vectors[members].T
            for start in range(0, len(queries), _TILE):
                query, place = queries[start : start + _TILE], places[start : start + _TILE]
                tile, every = self._vectors[asking[query]] @ vectors, np.arange(len(query))
                related = np.flatnonzero(np.isin(sets[asking[query]], sets[members]))
                tile[related] = np.where(sets[asking[query[related]], None] == sets[members], -np.inf, tile[related])
                for rank in range(self._depth):
                    best = tile.argmax(1)
                    rows[query, place, rank], products[query, place, rank] = members[best], tile[every, best]
                    tile[every, best] = -np.inf
        shape = len(asking), probes.shape[1] * self._depth
        order = np.argsort(-products.reshape(shape), axis=1)[:, :count]
        found, values = (np.take_along_axis(array.reshape(shape), order, 1) for array in (rows, products))
        return np.where(np.isfinite(values), found, -1), values


def _centres(vectors: np.ndarray, count: int) -> np.ndarray:
    """Return unit centres from a few rounds of spherical k-means on a sample."""
    sample = vectors[np.random.RandomState(0).permutation(len(vectors))[: 64 * count]]
    centres = sample[:count].copy()
    for _ in range(4):
        np.add.at(centres, (sample @ centres.T).argmax(1), sample)
        centres /= np.linalg.norm(centres, axis=1, keepdims=True) + 1e-9
    return centres
