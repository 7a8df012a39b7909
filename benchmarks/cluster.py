"""One worker against two on a study of 20 tasks: `python benchmarks/cluster.py`."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import torch
from distributed import LocalCluster

import quanvex as qx
from quanvex.data.phantoms import draw_phantoms

ROUNDS = 3


def seconds(data, out, workers):
    """Of the whole call, reading and reports included, on workers that have run a task before."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **local) as cluster:
        options = {"model": "hqcnn", "seeds": [0], "cluster": cluster.scheduler_address, "quiet": True}
        qx.train(data, out=out / "warm-up", settings={"epochs": 1}, **options)
        start = time.perf_counter()
        qx.train(data, out=out / "study", **options)
        return time.perf_counter() - start


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["QUANVEX_CACHE"] = str(folder / "cache")
        data = draw_phantoms(folder / "data", patients=600)
        ratios = []
        for turn in range(ROUNDS):
            one, two = (seconds(data, folder / f"{turn}-{workers}", workers) for workers in (1, 2))
            ratios.append(one / two)
            print(f"One worker {one:.1f} s, two workers {two:.1f} s: {one / two:.2f} times as fast.", flush=True)
    print(f"Median: {statistics.median(ratios):.2f}.")
