"""The ledger records all that a process's sites have released. It is only ever added to."""

import hashlib
import json
import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from dsbo_node.common.errors import InputError
from dsbo_node.files.durable_storage import (
    check_format,
    explain_write_errors,
    sync,
    write_atomically,
)
from dsbo_node.migrations.ledger import LEDGER_FORMAT, upgrade_ledger
from dsbo_node.privacy.accounting import EpsilonDelta, ReleaseSchedule
from dsbo_node.summaries.disclosure import ReleaseKind

# A ledger answers a repeated query with the same noise, and for free. So raise this number with any
# change to the noise, to what a query computes, or to the keys of a run's identity.
MECHANISM_VERSION = 3


class ReleasePosition(NamedTuple):
    """This says under which history of views a release was made, and its number there."""

    history_id: int
    number: int


@dataclass(frozen=True)
class RowsFingerprint:
    """This has a site's numbers of rows, and a digest of each row's content and split."""

    train: int
    val: int
    total: int
    digest: str

    @classmethod
    def from_splits(
        cls, splits: Mapping[str, tuple[int, Iterable[memoryview]]]
    ) -> "RowsFingerprint":
        """Compute it from each split's number of rows, and the bytes that stand for them."""
        content_hash = hashlib.sha256()
        counts = {}
        for split in sorted(splits):
            counts[split], pieces = splits[split]
            content_hash.update(f"{split} {counts[split]}".encode())
            for piece in pieces:
                content_hash.update(piece)
        return cls(
            train=counts["train"],
            val=counts["val"],
            total=sum(counts.values()),
            digest=content_hash.hexdigest(),
        )


@dataclass(frozen=True)
class SpendingPlan:
    """This says which releases a site may make, and for what they were planned.

    The ledger stores the fields by name. A later plan for a site replaces an earlier one.

    Attributes:
        requested: The ε and δ that the run file asks for.
        budget: The same, or with a smaller δ at a site that has many rows.
        schedule: The number and the noise of each kind of release.
        rows: The site's rows.
        settings: The run's identity.
        mechanism: The `MECHANISM_VERSION` of the code that makes the releases.
    """

    requested: EpsilonDelta
    budget: EpsilonDelta
    schedule: ReleaseSchedule
    rows: RowsFingerprint
    settings: dict[str, Any]
    mechanism: int = MECHANISM_VERSION


_PLAN_ADAPTER = TypeAdapter(SpendingPlan)


class PrivacyLedger:
    """A ledger is a file of JSON lines: a secret key, the sites' plans, and their releases.

    Lines wait in memory until `sync`, which must come before anything that was computed from a
    release is sent or stored. Nothing else changes the file, so a report may read it at any time.
    Without a path nothing is kept, as for `dsbo check`.

    Attributes:
        key: The secret from which all noise is derived.
        plans: Each site's plan, by its name.
        releases: By site and kind, the position of each release under its digest.
    """

    def __init__(self, path: Path | None) -> None:
        self.key = secrets.token_bytes(32)
        self.plans: dict[str, SpendingPlan] = {}
        self.releases: dict[tuple[str, str], dict[str, ReleasePosition]] = defaultdict(dict)
        self._path = path
        self._unwritten_lines: list[dict[str, Any]] = []
        # A file cannot be appended to if it is missing, has an older format, or has a torn line.
        self._needs_rewriting = True
        if path and path.exists():
            self._read(path)

    def count_releases(self) -> int:
        return sum(len(by_digest) for by_digest in self.releases.values())

    def find_last_step(self, site: str) -> int:
        """Return the number of the furthest step that the site has taken, or 0."""
        steps = self.releases[site, ReleaseKind.STEP].values()
        return max((step.number for step in steps), default=0)

    def add_plan(self, site: str, plan: SpendingPlan) -> None:
        self.plans[site] = plan
        self._unwritten_lines.append({"site": site, "terms": asdict(plan)})

    def add_release(self, site: str, kind: str, digest: str, position: ReleasePosition) -> None:
        self.releases[site, kind][digest] = position
        self._unwritten_lines.append({"site": site, "use": kind, "digest": digest, "at": position})

    def sync(self) -> None:
        """Put the waiting lines on disk. Plans wait until there is a release to go with them."""
        if self._path is None or not any("digest" in line for line in self._unwritten_lines):
            return
        text = "".join(f"{json.dumps(line)}\n" for line in self._unwritten_lines)
        if self._needs_rewriting:
            header = json.dumps({"format": LEDGER_FORMAT, "key": self.key.hex()})
            write_atomically(self._path, f"{header}\n{text}".encode(), 0o600)
        else:
            with explain_write_errors(self._path):
                with self._path.open("a") as file:
                    file.write(text)
                sync(self._path)
        self._unwritten_lines.clear()
        self._needs_rewriting = False

    def _read(self, path: Path) -> None:
        try:
            # A line that a crash cut short was never synced, so nothing was sent for it.
            whole_lines, _, torn_line = path.read_bytes().rpartition(b"\n")
            header, *lines = map(json.loads, whole_lines.split(b"\n"))
            check_format(path, header, LEDGER_FORMAT)
            self.key = bytes.fromhex(header["key"])
            for line in upgrade_ledger(lines, header["format"]):
                if "terms" in line:
                    self.add_plan(line["site"], _PLAN_ADAPTER.validate_python(line["terms"]))
                else:
                    position = ReleasePosition(*line["at"])
                    self.add_release(line["site"], line["use"], line["digest"], position)
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"cannot read the privacy ledger {path}, so what was spent is unknown; "
                "start a new run, and count this one's whole budget as spent"
            ) from None
        self._needs_rewriting = bool(torn_line) or header["format"] < LEDGER_FORMAT
        if not self._needs_rewriting:
            self._unwritten_lines.clear()
