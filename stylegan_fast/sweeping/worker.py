"""Measuring what the store lacks, alone or in step with other ranks."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import filelock

from stylegan_fast.agreement import OtherRankError
from stylegan_fast.errors import UnreadableImageError
from stylegan_fast.fingerprints import json_fingerprint
from stylegan_fast.metrics import Evaluator, Failure, Result
from stylegan_fast.ranks import Ranks
from stylegan_fast.sweeping.finding import Entry
from stylegan_fast.sweeping.folder import Folder
from stylegan_fast.sweeping.loading import Loaded, Loader, Resident
from stylegan_fast.sweeping.pictures import picture_name, sample_strip
from stylegan_fast.sweeping.store import explain

OnResult = Callable[[str, Result], None]  # takes the checkpoint's name


class Visit(NamedTuple):
    """What became of one checkpoint. Its results are in the store."""

    weights: str
    errors: dict[str, str]  # by metric
    measured: int = 0
    skipped: str = ""  # why it is no checkpoint after all


class Worker:
    """`hashes` are those of each metric's settings. `visits` are the checkpoints that this process answers for."""

    def __init__(
        self, evaluator: Evaluator, hashes: dict[str, str], loader: Loader, folder: Folder, on_result: OnResult
    ) -> None:
        self.evaluator, self.hashes, self.loader, self.folder = evaluator, hashes, loader, folder
        self.on_result, self.resident = on_result, Resident(evaluator.bench.device)
        self.visits: dict[str, Visit] = {}

    def is_finished(self, entry: Entry) -> bool:
        """Without reading the file. A finished checkpoint counts as visited."""
        stamp = self.loader.stamp(entry)
        weights = ((stamp and self.folder.recall(stamp)) or b"").decode()
        if not weights or self._missing(weights) or self.folder.recall(picture_name(weights)) is None:
            return False
        self.visits[entry.name] = Visit(weights, {})
        return True

    def run(self, entries: Sequence[Entry], ranks: Ranks, announce: Callable[[Entry], None]) -> None:
        """All of `ranks` share each checkpoint's samples. One that another sweep is measuring waits until last."""
        for patient in (False, True):
            busy = []
            for entry, loaded in self.loader.load_ahead(entries):
                announce(entry)
                if not self._visit(entry, self._agreed(loaded, ranks), ranks, patient):
                    busy.append(entry)
            entries = busy

    def _agreed(self, loaded: Loaded, ranks: Ranks) -> Loaded:
        seen = ranks.exchange([loaded.weights, loaded.error, loaded.absent])
        for _, error, absent in seen:
            if error:
                return Loaded(error=error, absent=absent)
        if any(weights != loaded.weights for weights, *_ in seen):
            return Loaded(error="the ranks read different weights from it; it may have been changing")
        return loaded

    def _visit(self, entry: Entry, loaded: Loaded, ranks: Ranks, patient: bool) -> bool:
        """False if another sweep has this checkpoint in hand. Of ranks that share it, the first writes."""
        writes = ranks.rank == 0
        if loaded.absent and not entry.named:
            visit = Visit("", {}, skipped=loaded.error)
        elif loaded.generator is None:
            visit = Visit("", dict.fromkeys(self.hashes, loaded.error))
        else:
            with contextlib.ExitStack() as claim:
                missing = self._claim(loaded.weights, claim, patient) if writes else None
                if (missing := ranks.from_first(missing)) is None:
                    return False
                visit = self._measure(entry, loaded, missing, ranks)
        if writes:
            for metric, message in visit.errors.items():
                self.folder.store.add_error(entry.name, (visit.weights, self.hashes[metric]), metric, message)
            self.visits[entry.name] = visit
        return True

    def _claim(self, weights: str, claim: contextlib.ExitStack, patient: bool) -> list[str] | None:
        """The metrics that are left to measure."""
        lock = self.folder.lock(json_fingerprint([weights, self.hashes]))
        if not _take(lock, claim, 0):
            if not patient:
                return None
            with self.evaluator.bench.progress("waiting for another sweep") as progress:
                while not _take(lock, claim, 1):
                    progress(0, 1)
        self.folder.store.refresh()
        return self._missing(weights)

    def _missing(self, weights: str) -> list[str]:
        return [metric for metric, hashed in self.hashes.items() if (weights, hashed) not in self.folder.store.results]

    def _measure(self, entry: Entry, loaded: Loaded, missing: list[str], ranks: Ranks) -> Visit:
        assert loaded.generator is not None
        G, weights, writes, errors = self.resident.take(loaded.generator), loaded.weights, ranks.rank == 0, {}
        if writes and loaded.stamp:
            self.folder.remember(loaded.stamp, weights.encode())
        for outcome in self.evaluator.measure(G, missing, ranks):
            if isinstance(outcome, Failure):
                # No checkpoint is to blame for a real image, and each would read the set again to meet it.
                if isinstance(outcome.error, UnreadableImageError):
                    raise outcome.error
                if not isinstance(outcome.error, OtherRankError):
                    errors[outcome.metric] = explain(outcome.error)
            elif not math.isfinite(outcome.value):
                errors[outcome.metric] = f"the result is {outcome.value}"
            elif writes:
                gpus = ranks.size * (G.device.type != "cpu")
                self.folder.store.add_result(entry.name, (weights, self.hashes[outcome.metric]), outcome, gpus)
                self.on_result(entry.name, outcome)
        if writes and self.folder.recall(picture_name(weights)) is None:
            self.folder.remember(picture_name(weights), sample_strip(G, self.evaluator.bench.batch_size))
        errors = {metric: message for own in ranks.exchange(errors)[::-1] for metric, message in own.items()}
        return Visit(weights, errors, len(missing) - len(errors))


def _take(lock: filelock.BaseFileLock, claim: contextlib.ExitStack, seconds: float) -> bool:
    try:
        claim.enter_context(lock.acquire(timeout=seconds))
    except filelock.Timeout:
        return False
    return True
