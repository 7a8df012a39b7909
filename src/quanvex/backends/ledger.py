"""Measure in jobs, and note each one's ID and then its result, since time on a device is dear."""

import json
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from quanvex.backends.base import Backend, LostJobError, Order, Readings
from quanvex.errors import QuanvexError, option
from quanvex.files import as_json, digest, private_folder, write
from quanvex.progress import QUIET, Reporter

_SENT = "sent-"  # So begins the name of a file that holds a job's ID.


class Cost(NamedTuple):
    """What some orders take. The shots include those that a backend adds of its own accord."""

    circuits: int
    shots: int


class Ledger:
    """Jobs and their results wait in `folder` until `close`, and a later ledger on that folder takes them from there.

    Attributes:
        records: What was measured for each part of an order that has been asked for, by its file.
    """

    def __init__(self, backend: Backend, shots: int, folder: Path, reporter: Reporter = QUIET) -> None:
        self.backend, self.shots, self._folder, self._reporter = backend, shots, folder, reporter
        self._most_circuits = backend.most_circuits(shots)
        if self._most_circuits < 1:
            raise QuanvexError(f"A job on {backend.name} cannot hold one circuit of {shots:,} shots. Give fewer.")
        self.records: dict[Path, dict[str, Any]] = {}
        self._queued: dict[Path, Path] = {}  # from the file that a part will have, to that of its job's ID
        for path in folder.glob(f"{_SENT}*.json"):
            self._queued |= {folder / name: path for name in json.loads(path.read_bytes())["parts"]}

    def cost(self, orders: Sequence[Order], *, unsent: bool = False) -> Cost:
        """Count what the orders take, or only those of their parts that no command has sent yet."""
        sizes = [sum(len(part.x) for part in job.values()) for job in self._jobs(orders, unsent=unsent)]
        return Cost(sum(sizes), sum(self.backend.shots_sent(size, self.shots) for size in sizes))

    def describe(self, orders: Sequence[Order]) -> str:
        """Say what is still to be sent."""
        whole, unsent = self.cost(orders), self.cost(orders, unsent=True)
        text = f"{unsent.circuits:,} circuits of {self.shots:,} shots on {self.backend.name}"
        text += f": {unsent.shots:,} shots in all"
        if self.backend.mitigation:
            text += f", with its own {' and '.join(self.backend.mitigation)}"
        if unsent.circuits < whole.circuits:
            text += f", and {whole.circuits - unsent.circuits:,} more circuits kept from an earlier attempt"
        return f"{text}."

    def require_consent(self, orders: Sequence[Order], *, yes: bool) -> None:
        """Ask before anything is sent to a backend that may charge for it."""
        if yes or self.backend.is_local or not self.cost(orders, unsent=True).circuits:
            return
        warning = f"{self.describe(orders)} That backend is not local, and may charge for them."
        if not ((sys.stdin and sys.stdin.isatty()) or "ipykernel" in sys.modules):
            raise QuanvexError(f"{warning} To send them, give {option('yes', True)}.")
        if input(f"{warning} Send them? [y/N] ").strip().lower() not in ("y", "yes"):
            raise QuanvexError("Nothing was sent.")

    def send(self, orders: Sequence[Order]) -> None:
        """Send whatever of the orders is unsent. On a backend with a queue, wait for none of it."""
        for job in self._jobs(orders, unsent=True):
            with self._explaining():
                if self.backend.is_local:
                    self._send(job)
                else:
                    self._without_interruption(self._send, job)

    def measure(self, orders: Sequence[Order]) -> list[Readings]:
        """Return each order's readings, from the folder or from the backend."""
        self.send(orders)
        readings = []
        for order in orders:
            values, errors = np.empty((2, len(order.x), order.circuit.n_outputs))
            for rows, part in order.parts(self._most_circuits):
                path = self._path(part)
                if not path.exists():
                    self._collect(self._queued[path])
                record = self.records[path] = json.loads(path.read_bytes())
                values[rows, part.outputs], errors[rows, part.outputs] = record["values"], record["errors"]
            readings.append(Readings(values, errors))
        return readings

    def close(self) -> None:
        """Delete the files of `records`. Call this once they are stored elsewhere."""
        for path in self.records:
            path.unlink()
        if self._folder.is_dir() and not any(self._folder.iterdir()):
            self._folder.rmdir()

    def _path(self, part: Order) -> Path:
        return self._folder / f"{digest(self.backend.name, self.backend.identity, self.shots, part.key)}.json"

    def _jobs(self, orders: Sequence[Order], *, unsent: bool) -> list[dict[Path, Order]]:
        """Pack the orders' parts into jobs, each once."""
        parts = {self._path(part): part for order in orders for _, part in order.parts(self._most_circuits)}
        jobs: list[dict[Path, Order]] = []
        room = 0
        for path, part in parts.items():
            if unsent and (path in self._queued or path.exists()):
                continue
            if len(part.x) > room:
                jobs.append({})
                room = self._most_circuits
            jobs[-1][path] = part
            room -= len(part.x)
        return jobs

    def _send(self, job: dict[Path, Order]) -> None:
        records = {path.name: _record_of(part) for path, part in job.items()}
        private_folder(self._folder)
        if not self.backend.has_queue:
            self._keep(records, self.backend.run(list(job.values()), self.shots))
            return
        job_id = self.backend.submit(list(job.values()), self.shots)
        self._reporter.say(f"Sent the job {job_id}.")
        sent = self._folder / f"{_SENT}{digest(job_id)}.json"
        write(sent, as_json({"job": job_id, "parts": records}))
        self._queued |= dict.fromkeys(job, sent)

    def _collect(self, path: Path) -> None:
        """Wait for the job whose ID is in this file, and keep its results."""
        sent = json.loads(path.read_bytes())
        with self._explaining(f" If the job {sent['job']} is gone for good, delete {path} first."):
            try:
                readings = self.backend.fetch(sent["job"], self.shots)
            except LostJobError as error:
                path.unlink()
                raise QuanvexError(
                    f"The job {sent['job']} ended without a result: {str(error).rstrip('.')}. Run the same command to "
                    "send its circuits again, and no others."
                ) from error
            self._keep({name: record | {"job": sent["job"]} for name, record in sent["parts"].items()}, readings)
        path.unlink()

    def _keep(self, records: dict[str, dict[str, Any]], readings: Sequence[Readings]) -> None:
        for (name, record), (values, errors) in zip(records.items(), readings, strict=True):
            if values.shape != (len(record["inputs"]), len(record["products"])) or not np.isfinite(values).all():
                raise ValueError("it did not return one finite number for each reading")
            write(self._folder / name, as_json(record | {"values": values.tolist(), "errors": errors.tolist()}))

    @contextmanager
    def _explaining(self, advice: str = "") -> Iterator[None]:
        try:
            yield
        except QuanvexError:
            raise
        except Exception as error:  # A device, its queue and the network each fail in their own way.
            raise QuanvexError(
                f"{self.backend.name} failed: {type(error).__name__}: {str(error).rstrip('.')}. Every job so far is "
                f"kept in {self._folder}: run the same command to go on.{advice}"
            ) from error

    def _without_interruption(self, work: Callable[[Any], None], argument: Any) -> None:
        """Let a first Ctrl-C wait until the job's ID or its result is on disk."""
        outcome: Future[None] = Future()

        def attempt() -> None:
            try:
                work(argument)
                outcome.set_result(None)
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=attempt, daemon=True).start()
        try:
            while not outcome.done():
                wait([outcome], timeout=1)  # On Windows, Ctrl-C cannot end a wait that has no limit.
        except KeyboardInterrupt:
            self._reporter.say("Stopping once this job is recorded. Another Ctrl-C gives it up, though it may be paid.")
            wait([outcome])
            raise
        outcome.result()


def _record_of(part: Order) -> dict[str, Any]:
    return {
        "circuit": part.circuit.to_dict(),
        "products": [" ".join(f"{letter}{qubit}" for qubit, letter in factors) for factors in part.products],
        "weights": part.w.tolist(),
        "inputs": part.x.tolist(),
        "scale": part.scale,
        "is_calibration": part.beside is not None,
    }
