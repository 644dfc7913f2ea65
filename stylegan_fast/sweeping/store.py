"""The results of a sweep: JSON Lines that only grow, and that any number of processes may append to."""

import json
import os
import time
import warnings
from pathlib import Path
from typing import Any

import filelock

from stylegan_fast import __version__
from stylegan_fast.errors import InputError
from stylegan_fast.metrics import Result
from stylegan_fast.records import DamagedRecordError, versioned

KIND, VERSION = "stylegan-fast sweep", 1
_LINE_START = json.dumps({"kind": KIND})[:-1].encode()

Key = tuple[str, str]  # the hashes of the weights, and of the metric with its settings


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


class Store:
    """`results` and `errors` are as of the last `refresh`, which reads only the lines that are new."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, filelock.FileLock(path.with_name(f".{path.name}.lock"))
        self.results: dict[Key, Result] = {}
        self.errors: set[tuple[str, str, str]] = set()  # the checkpoint's name, the metric's hash and the message
        self._bytes_read = self._lines_read = 0
        self.refresh()

    def refresh(self) -> None:
        # Writers hold the lock too, so a last line that has no end was left by one that was killed.
        with self._lock, self.path.open("a+b") as file:
            file.seek(self._bytes_read)
            line, sound = b"\n", True
            for line in file:
                self._lines_read += 1
                if not (sound := self._read(line)) and line.endswith(b"\n"):
                    warnings.warn(f"{self.path}: line {self._lines_read} is damaged, and is ignored", stacklevel=2)
            if not line.endswith(b"\n"):
                if sound:
                    file.write(b"\n")
                else:
                    file.truncate(file.tell() - len(line))
                    self._lines_read -= 1
            self._bytes_read = file.seek(0, os.SEEK_END)

    def add_result(self, name: str, key: Key, result: Result, gpus: int) -> None:
        fields = result.to_dict()
        value, seconds = fields.pop("value"), fields.pop("seconds")
        self._append(name, key, fields | {"results": {result.metric: value}}, seconds, gpus)

    def add_error(self, name: str, key: Key, metric: str, message: str) -> None:
        """A failure is tried again by every run, but recorded once."""
        with self._lock:
            self.refresh()
            if (name, key[1], message) not in self.errors:
                self._append(name, key, {"metric": metric, "results": {}, "error": message}, 0.0, 0)

    def _append(self, name: str, key: Key, fields: dict[str, Any], seconds: float, gpus: int) -> None:
        minutes, rest = divmod(round(seconds), 60)
        record = {
            "kind": KIND,
            "version": VERSION,
            "snapshot_pkl": name,
            **fields,
            "total_time": seconds,
            "total_time_str": f"{minutes}m {rest:02d}s" if minutes else f"{rest}s",
            "num_gpus": gpus,
            "timestamp": time.time(),
            "weights": key[0],
            "settings_hash": key[1],
            "release": __version__,
        }
        with self._lock:
            self.refresh()
            with self.path.open("ab") as file:
                file.write(json.dumps(record, allow_nan=False).encode() + b"\n")
                file.flush()
                os.fsync(file.fileno())
            self.refresh()

    def _read(self, line: bytes) -> bool:
        """False for a damaged line."""
        if not line.strip():
            return True
        try:
            with versioned(line, VERSION, "damaged", self.path, KIND) as record:
                self._keep(record)
        except DamagedRecordError:
            start = line.rstrip(b"\0")[: len(_LINE_START)]  # a power cut may leave zeros
            if self._lines_read == 1 and not _LINE_START.startswith(start):
                raise InputError(f"{self.path} is not the results of a sweep; choose another folder") from None
            return False
        return True

    def _keep(self, record: dict[str, Any]) -> None:
        if "error" in record:
            self.errors.add((record["snapshot_pkl"], record["settings_hash"], record["error"]))
            return
        metric = record["metric"]
        self.results[record["weights"], record["settings_hash"]] = Result(
            metric,
            float(record["results"][metric]),
            record["standard_error"],
            record["settings"],
            seconds=record["total_time"],
            details=record["details"],
        )
