"""The record of finished runs from which an interrupted comparison is resumed: one line of JSON for each."""

import hashlib
from contextlib import suppress
from pathlib import Path

import msgspec

from leastwise_reports.records import Run
from leastwise_reports.selection import Plan


class Journal:
    """An append-only log, in which the last line for a cell takes precedence. With no directory, nothing is written."""

    def __init__(self, directory: Path | None, plan: Plan) -> None:
        suite = plan.suite
        settings = suite.jacobian, suite.repeats, suite.time_limit, suite.memory_limit, suite.seed
        columns = [(c.label, c.algorithm.name, c.backend and c.backend.name, sorted(c.options)) for c in plan.configs]
        identity = repr((settings, [case.name for case in plan.cases], columns))
        self.path = directory and directory / f"unfinished-{hashlib.sha256(identity.encode()).hexdigest()[:12]}.jsonl"
        self._append(b"")  # Fail on an unwritable directory now, not after the runs.

    def read_runs(self) -> list[Run]:
        """The runs written so far."""
        runs = []
        for line in self.path.read_bytes().splitlines() if self.path else ():
            with suppress(msgspec.DecodeError, UnicodeError):  # A kill or a full disk may truncate a line.
                runs.append(msgspec.json.decode(line, type=Run))
        return runs

    def add_run(self, run: Run) -> None:
        """Append a finished run."""
        self._append(msgspec.json.encode(run))

    def delete(self) -> None:
        """Remove the journal, once the results are safely written."""
        if self.path:
            self.path.unlink(missing_ok=True)

    def _append(self, line: bytes) -> None:
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(b"\n" + line)
