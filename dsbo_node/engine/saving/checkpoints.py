"""A folder of checkpoints, each one file that carries its own checksum."""

import json
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from torch import Tensor

from dsbo_node.data.tensor_bytes import checksum
from dsbo_node.engine.saving.state import Snapshot
from dsbo_node.engine.saving.tensor_files import read_versioned, write_tensors
from dsbo_node.lifecycle.recovery import obsolete
from dsbo_node.migrations.checkpoint import CHECKPOINT_FORMAT, RunContext, upgrade_checkpoint
from dsbo_node.plan import Plan
from dsbo_node.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.tensor_headers import DamagedFile, read_header


class Checkpoints:
    """One process's files. That of round 0 is empty, since the start can be worked out again."""

    def __init__(self, folder: Path, context: RunContext | None = None) -> None:
        self._folder = folder
        self._context = context

    @classmethod
    def of_run(cls, folder: Path, plan: Plan, results: Sequence[Path]) -> "Checkpoints":
        """Open the checkpoints that `plan` goes on from. `results` are where its result may be."""

        def read_schema_of_result() -> dict[str, Any] | None:
            for result in results:
                with suppress(DamagedFile):
                    if result.exists():
                        return cast(dict[str, Any] | None, read_header(result)["schema"])
            return None

        context = RunContext(plan.run, plan.graph, plan.former_rosters, read_schema_of_result)
        return cls(folder, context)

    def save(self, done: int, snapshot: Snapshot) -> None:
        tensors = snapshot.tensors
        header = {"values": snapshot.parts, "crc32": _checksum(done, tensors, snapshot.parts)}
        # A record's fields keep their order, which a user's algorithm may depend on.
        write_tensors(self._path(done), tensors, header, CHECKPOINT_FORMAT, sort_keys=False)

    def load(self, done: int) -> Snapshot:
        tensors, header, version = read_versioned(self._path(done), CHECKPOINT_FORMAT)
        values = header.get("values", {})
        if header.get("crc32") != _checksum(done, tensors, values):
            raise DamagedFile(f"{self._path(done)} is damaged: its checksum is wrong")
        return Snapshot(*upgrade_checkpoint(values, tensors, version, self._context))

    def try_load(self, done: int, warn: Warn) -> Snapshot | None:
        try:
            return self.load(done)
        except DamagedFile as error:
            warn(RunWarning(WarningKind.DAMAGED_CHECKPOINT, f"{error}; the run goes on without it"))
            return None

    def prune(self, previous: int, committed: int) -> None:
        for done in obsolete(self.rounds(), previous, committed):
            self._path(done).unlink()
        for draft in self._folder.glob(".checkpoint-*"):  # left by a crash while writing
            draft.unlink()

    def rounds(self) -> list[int]:
        names = (
            path.stem.partition("-")[2] for path in self._folder.glob("checkpoint-*.safetensors")
        )
        return sorted(int(name) for name in names if name.isdecimal())

    def _path(self, done: int) -> Path:
        return self._folder / f"checkpoint-{done}.safetensors"


def _checksum(done: int, tensors: Mapping[str, Tensor], values: Mapping[str, Any]) -> int:
    layout = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in tensors.items()}
    of_text = zlib.crc32(json.dumps([done, layout, values], sort_keys=True).encode())
    return checksum((tensors[name] for name in sorted(tensors)), of_text)
