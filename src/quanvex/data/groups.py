"""Which images must stay on one side of every split."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from quanvex.data.copies import find_copies
from quanvex.data.thumbnails import is_blank


def copy_sets(images: pd.DataFrame, thumbnails: np.ndarray) -> np.ndarray:
    """A number that copies of one image share."""
    patients = codes(images["patient"])
    # The same file twice is a copy however empty it looks. Under many patients it is a placeholder, and joins none.
    content = images["content"].where((images["volume"] == "") & ~is_blank(thumbnails), "")
    files = codes((content + "#" + images["frame"].astype(str)).where(content != "", ""))
    owners = pd.Series(patients).groupby(files).transform("nunique").to_numpy()
    return joined([find_copies(thumbnails, patients), np.where(owners <= 2, files, -1)])


def groups(images: pd.DataFrame, ties: list[pd.Series]) -> np.ndarray:
    """Join what shares a patient, a volume, a copy, or a value of any of the `ties`."""
    return joined([images["copy"].to_numpy(), *map(codes, [images["patient"], images["volume"], *ties])])


def codes(values: pd.Series) -> np.ndarray:
    """A number for each distinct text, and -1 for an empty one."""
    return pd.factorize(values.where(values != ""))[0]


def joined(keys: list[np.ndarray]) -> np.ndarray:
    """The connected components of rows that share a number, other than -1, in any key."""
    count = len(keys[0])
    rows = np.concatenate([np.flatnonzero(key >= 0) for key in keys])
    hubs = np.concatenate([key[key >= 0] + count * place for place, key in enumerate(keys, start=1)])
    links = coo_array((np.ones(len(rows), bool), (rows, hubs)), shape=(count * (len(keys) + 1),) * 2)
    return pd.factorize(connected_components(links, directed=False)[1][:count])[0]
