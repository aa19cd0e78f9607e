"""The record of all that a process's sites have released. It is only ever added to."""

import hashlib
import json
import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from dsbo_node.errors import InputError
from dsbo_node.migrations.ledger import LEDGER_FORMAT, upgrade_ledger
from dsbo_node.privacy.accounting import Budget, ReleasePlan, Use
from dsbo_node.storage import check_format, sync, write_atomically, writing

# A ledger answers a repeated query with the same noise, and for free. So raise this number with any
# change to the noise, to what a query computes, or to the keys of a run's identity.
MECHANISM_VERSION = 2

Release = tuple[int, int]  # the course of the run that it was made on, and its number there


@dataclass(frozen=True)
class SiteRows:
    """How many rows a site has, and a digest of what they hold and which split each is in."""

    train: int
    val: int
    total: int
    digest: str

    @classmethod
    def of(cls, splits: Mapping[str, tuple[int, Iterable[memoryview]]]) -> "SiteRows":
        """From each split's number of rows, and the bytes that stand for their content."""
        hashed = hashlib.sha256()
        for split, (rows, contents) in sorted(splits.items()):
            hashed.update(f"{split} {rows}".encode())
            for content in contents:
                hashed.update(content)
        total = sum(rows for rows, _ in splits.values())
        return cls(splits["train"][0], splits["val"][0], total, hashed.hexdigest())


@dataclass(frozen=True)
class Terms:
    """What a site's noise was planned for. A later entry for the site replaces an earlier one."""

    requested: Budget  # by the run file
    budget: Budget  # the same, or with a smaller δ at a site with many rows
    schedule: ReleasePlan
    rows: SiteRows
    settings: dict[str, Any]  # the run's identity
    mechanism: int = MECHANISM_VERSION


_TERMS = TypeAdapter(Terms)


class PrivacyLedger:
    """JSON lines: the secret key, then each site's terms and the digest of each release.

    Lines wait in memory until `sync`, which must come before anything that was computed from a
    release is sent or stored. Nothing else changes the file, so a report may read it at any time.
    Without a path nothing is kept, as for `dsbo check`.
    """

    def __init__(self, path: Path | None) -> None:
        self._path, self._waiting = path, list[dict[str, Any]]()
        self._needs_rewriting = True  # since the file is not there, is older, or has a torn line
        self.key = secrets.token_bytes(32)
        self.terms: dict[str, Terms] = {}  # by site
        self.releases = defaultdict[tuple[str, str], dict[str, Release]](dict)  # by site and use
        if path and path.exists():
            self._read(path)

    def __len__(self) -> int:
        return sum(map(len, self.releases.values()))

    def last_draw(self, site: str) -> int:
        """Give the number of the furthest step that the site has made, or 0."""
        return max((number for _, number in self.releases[site, Use.STEP].values()), default=0)

    def add_terms(self, site: str, terms: Terms) -> None:
        self.terms[site] = terms
        self._waiting.append({"site": site, "terms": asdict(terms)})

    def add_release(self, site: str, use: str, digest: str, at: Release) -> None:
        self.releases[site, use][digest] = at
        self._waiting.append({"site": site, "use": use, "digest": digest, "at": at})

    def sync(self) -> None:
        if not (self._path and any("digest" in line for line in self._waiting)):
            return
        text = "".join(f"{json.dumps(line)}\n" for line in self._waiting)
        if self._needs_rewriting:
            first = json.dumps({"format": LEDGER_FORMAT, "key": self.key.hex()})
            write_atomically(self._path, f"{first}\n{text}".encode(), 0o600)
        else:
            with writing(self._path):
                with self._path.open("a") as file:
                    file.write(text)
                sync(self._path)
        self._waiting.clear()
        self._needs_rewriting = False

    def _read(self, path: Path) -> None:
        try:
            # A line that a crash cut short was never synced, so nothing was sent for it.
            whole, _, torn = path.read_bytes().rpartition(b"\n")
            first, *lines = map(json.loads, whole.split(b"\n"))
            check_format(path, first, LEDGER_FORMAT)
            self.key = bytes.fromhex(first["key"])
            for line in upgrade_ledger(lines, first["format"]):
                if "terms" in line:
                    self.add_terms(line["site"], _TERMS.validate_python(line["terms"]))
                else:
                    self.add_release(line["site"], line["use"], line["digest"], tuple(line["at"]))
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"cannot read the privacy ledger {path}, so what was spent is unknown; "
                "start a new run, and count this one's whole budget as spent"
            ) from None
        self._needs_rewriting = bool(torn) or first["format"] < LEDGER_FORMAT
        if not self._needs_rewriting:
            self._waiting.clear()
