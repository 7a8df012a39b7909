"""Which images must stay on one side of every split."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from quanvex.data.copies import find_copies
from quanvex.data.thumbnails import is_blank


def copy_sets(images: pd.DataFrame, thumbnails: np.ndarray) -> np.ndarray:
    """Return a number for each image, which it shares with its copies."""
    compared = images[images["has_thumbnail"]]
    patients = codes(compared["patient"])
    # The same file twice is a copy however empty it looks. Under many patients it is a placeholder, and joins none.
    comparable = (compared["volume"] == "") & ~is_blank(thumbnails) & (compared["content"] != "")
    files = codes((compared["content"] + "#" + compared["frame"].astype(str)).where(comparable, ""))
    patients_per_file = pd.Series(patients).groupby(files).transform("nunique").to_numpy()
    sets = len(images) + np.arange(len(images))
    if len(compared):
        same_files = np.where(patients_per_file <= 2, files, -1)
        sets[images["has_thumbnail"]] = joined([find_copies(thumbnails, patients), same_files])
    is_view = (images["view"] >= 0).to_numpy()
    if is_view.any():  # Two plain shapes may look alike from one side, so theirs count only if all their views agree.
        of_shapes = pd.Series(sets[is_view]).groupby(images["volume_name"][is_view].to_numpy())
        all_sets = pd.factorize(of_shapes.transform(lambda views: str(sorted(views))))[0]
        sets[is_view] += 2 * len(images) * (1 + all_sets)
    return pd.factorize(sets)[0]


def groups(images: pd.DataFrame) -> np.ndarray:
    """Return each image's group, which joins all that share a `group` so far, a volume, a sample or a copy."""
    so_far = [pd.factorize(images[column])[0] for column in ("copy", "group")]
    return joined([*so_far, codes(images["volume"]), codes(images["sample"])])


def codes(values: pd.Series) -> np.ndarray:
    """Return a number for each distinct text, and -1 for an empty one."""
    return pd.factorize(values.where(values != ""))[0]


def joined(keys: list[np.ndarray]) -> np.ndarray:
    """Number the connected components of rows that share a value, other than -1, in any key.

    Each key has one value a row, and all values are less than the number of rows.
    """
    count = len(keys[0])
    # The graph has a node for each row, then one for each value of each key. A row is linked to its values.
    row_nodes = np.concatenate([np.flatnonzero(key >= 0) for key in keys])
    value_nodes = np.concatenate([key[key >= 0] + count * block for block, key in enumerate(keys, start=1)])
    nodes = count * (len(keys) + 1)
    links = coo_array((np.ones(len(row_nodes), bool), (row_nodes, value_nodes)), shape=(nodes, nodes))
    _, components = connected_components(links, directed=False)
    return pd.factorize(components[:count])[0]
