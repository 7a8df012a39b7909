"""Fit each fold's check for unfamiliar images, without its test samples."""

import numpy as np
import torch

from quanvex.arrays import is_intact
from quanvex.data.cache import shards
from quanvex.data.thinning import thinned
from quanvex.files import digest
from quanvex.models.familiarity import Description, Strangeness
from quanvex.models.network import as_tensor
from quanvex.models.plan import Branch
from quanvex.models.saved import save_weights, weights_path
from quanvex.study.tasks import FeatureTask
from quanvex.study.workspace import Workspace
from quanvex.training.devices import computing

_MOST_IMAGES = 3000


@torch.no_grad()
def save_checks(workspace: Workspace, branch: Branch, share: float) -> list[str]:
    """Return the stem of each fold's file in `model/`, and first write any that is missing.

    A check sees the same `share` of the training patients as its model.
    """
    made_by = "check", branch.modality, branch.preprocessing.model_dump(), share
    paths = [weights_path(workspace.folder.models, digest(key, made_by)) for key in workspace.fold_keys]
    if not all(map(is_intact, paths)):
        samples, description = workspace.samples, Description(branch.preprocessing.size)
        folds = [workspace.fold(number, share) for number in range(len(paths))]
        learned = [np.setdiff1d(np.concatenate([fold.train, fold.val]), fold.test) for fold in folds]
        instances = thinned(samples.bags.instances_of(np.unique(np.concatenate(learned))), _MOST_IMAGES)
        owners = samples.bags.owners[instances]
        with computing(torch.device("cpu"), 1):  # The last digits must not depend on the number of cores.
            batches = (FeatureTask(branch, instances[shard]).pixels(workspace) for shard in shards(len(instances)))
            descriptions = torch.cat([description(as_tensor(batch)) for batch in batches])
            for path, rows in zip(paths, learned, strict=True):
                strangeness, is_learned = Strangeness(), np.isin(owners, rows)
                strangeness.fit(descriptions[torch.as_tensor(is_learned)], samples.families[owners[is_learned]])
                save_weights(strangeness, path)
    return [path.stem for path in paths]
