"""A folder of checkpoints, each one file that carries its own checksum."""

import json
import shutil
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dsbo_node.engine.tensor_files import DamagedFile, packed, read_tensors, write_tensors

KEPT = 2

Snapshot = dict[str, Any]  # tensors and JSON values, by name


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, done: int, snapshot: Snapshot) -> None:
        tensors = {name: packed(v) for name, v in snapshot.items() if isinstance(v, Tensor)}
        values = {name: value for name, value in snapshot.items() if name not in tensors}
        header = {"values": values, "crc32": _checksum(done, tensors, values)}
        write_tensors(self._path(done), tensors, header)

    def load(self, done: int) -> Snapshot:
        tensors, header = read_tensors(self._path(done))
        values = header.get("values", {})
        if header.get("crc32") != _checksum(done, tensors, values):
            raise DamagedFile(f"cannot read {self._path(done)}: its checksum is wrong")
        return {**tensors, **values}

    def intact(self, warn: Callable[[str], None]) -> list[int]:
        rounds = []
        for done in self.rounds():
            try:
                self.load(done)
                rounds.append(done)
            except DamagedFile as error:
                warn(f"{error}; an older checkpoint will be used")
        return rounds

    def set_aside(self) -> Path:
        """Out of use but not lost: another node may only have been given the wrong folder."""
        aside = self._folder / "set-aside"
        if rounds := self.rounds():
            shutil.rmtree(aside, ignore_errors=True)
            aside.mkdir()
            for done in rounds:
                self._path(done).rename(aside / self._path(done).name)
        return aside

    def prune(self, committed: int) -> None:
        """Keep `committed`, which every node holds, and the one before it."""
        rounds = self.rounds()
        kept = [done for done in rounds if done <= committed][-KEPT:]
        for done in set(rounds) - set(kept):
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


def crc32(tensor: Tensor, start: int) -> int:
    if not tensor.numel():  # whose strides need not allow a view
        return start
    return zlib.crc32(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data, start)


def _checksum(done: int, tensors: Mapping[str, Tensor], values: Mapping[str, Any]) -> int:
    layout = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in tensors.items()}
    checksum = zlib.crc32(json.dumps([done, layout, values], sort_keys=True).encode())
    for name in sorted(tensors):
        checksum = crc32(tensors[name], checksum)
    return checksum
