"""This module saves, loads and deletes the checkpoint files in a folder."""

import json
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from torch import Tensor

from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.data.tensor_bytes import checksum
from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.engine.state.tensor_files import read_tensors, write_tensors
from dsbo_node.lifecycle.recovery import find_obsolete_rounds
from dsbo_node.migrations.checkpoint import CHECKPOINT_FORMAT, RunContext, upgrade_checkpoint
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.result_header import DamagedFileError, read_result_header


class CheckpointFolder:
    """This folder holds one process's checkpoints. Each is one file, with its own checksum.

    The checkpoint of round 0 is empty, since the start can be worked out again. Only `of_run`
    upgrades all parts of an older checkpoint, because that takes the run's settings.
    """

    def __init__(self, folder: Path, context: RunContext | None = None) -> None:
        self._folder = folder
        self._context = context

    @classmethod
    def of_run(cls, folder: Path, plan: Plan, results: Sequence[Path]) -> "CheckpointFolder":
        """Open the checkpoints that `plan` goes on from. `results` are where its result may be."""

        def read_schema_of_result() -> dict[str, Any] | None:
            for result in results:
                with suppress(DamagedFileError):
                    if result.exists():
                        return cast(dict[str, Any] | None, read_result_header(result)["schema"])
            return None

        context = RunContext(plan.run, plan.graph, plan.former_rosters, read_schema_of_result)
        return cls(folder, context)

    def save(self, done: int, snapshot: Snapshot) -> None:
        """Write the checkpoint of the state after `done` rounds."""
        tensors = snapshot.tensors
        header = {"values": snapshot.parts, "crc32": _checksum(done, tensors, snapshot.parts)}
        # A record's fields keep their order, which a user's algorithm may depend on.
        write_tensors(self._path(done), tensors, header, CHECKPOINT_FORMAT, sort_keys=False)

    def load(self, done: int) -> Snapshot:
        """Read a checkpoint, verify its checksum, and upgrade it to the current format."""
        tensors, header = read_tensors(self._path(done), CHECKPOINT_FORMAT)
        parts = header.get("values", {})
        if header.get("crc32") != _checksum(done, tensors, parts):
            raise DamagedFileError(f"{self._path(done)} is damaged: its checksum is wrong")
        return Snapshot(*upgrade_checkpoint(parts, tensors, header["format"], self._context))

    def try_load(self, done: int, warn: Warn) -> Snapshot | None:
        """Load a checkpoint, or warn and return None if it is damaged."""
        try:
            return self.load(done)
        except DamagedFileError as error:
            warn(RunWarning(WarningKind.DAMAGED_CHECKPOINT, f"{error}; the run goes on without it"))
            return None

    def prune(self, previous: int, committed: int) -> None:
        """Delete the files that no recovery needs once all nodes hold the round `committed`."""
        for done in find_obsolete_rounds(self.rounds(), previous, committed):
            self._path(done).unlink()
        for draft in self._folder.glob(".checkpoint-*"):  # A crash while writing leaves one.
            draft.unlink()

    def rounds(self) -> list[int]:
        """List the rounds that have a file, whether it is damaged or not, in rising order."""
        paths = self._folder.glob("checkpoint-*.safetensors")
        numbers = [path.stem.removeprefix("checkpoint-") for path in paths]
        return sorted(int(number) for number in numbers if number.isdecimal())

    def _path(self, done: int) -> Path:
        return self._folder / f"checkpoint-{done}.safetensors"


def _checksum(done: int, tensors: Mapping[str, Tensor], values: Mapping[str, Any]) -> int:
    """Return a checksum of all that a file holds. It covers the round, so renaming is noticed."""
    layout = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in tensors.items()}
    of_text = zlib.crc32(json.dumps([done, layout, values], sort_keys=True).encode())
    return checksum((tensors[name] for name in sorted(tensors)), of_text)
