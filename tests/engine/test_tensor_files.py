"""Our writer must give the bytes of the safetensors library, which reads them."""

import json
import os

import pytest
import torch
from safetensors.torch import save

from dsbo_node.engine.state.tensor_files import TYPE_NAMES, read_tensors, write_tensors
from dsbo_node.run_directory.result_header import DamagedFileError

TENSORS = {
    f'{name} "é"\n{dtype}': torch.arange(6.0).view(2, 3).to(dtype)
    for dtype in TYPE_NAMES
    for name in "ba"
} | {"empty": torch.zeros(0, 2), "scalar": torch.tensor(1.5)}


def test_the_bytes_are_the_librarys_and_read_back(tmp_path):
    write_tensors(tmp_path / "file", TENSORS, {"note": "é"})
    metadata = {"dsbo": json.dumps({"format": 1, "note": "é"})}
    assert (tmp_path / "file").read_bytes() == save(TENSORS, metadata)
    tensors, header = read_tensors(tmp_path / "file")
    assert (save(tensors), header) == (save(TENSORS), {"format": 1, "note": "é"})
    assert all(tensor.data_ptr() % 64 == 0 for tensor in tensors.values())


def test_views_of_any_stride_are_written(tmp_path):
    grid = torch.arange(6.0).view(2, 3)
    views = {"lone": grid[1:, 1], "column": grid[:, 2], "expanded": torch.tensor(1.0).expand(1)}
    write_tensors(tmp_path / "file", views, {})
    torch.testing.assert_close(read_tensors(tmp_path / "file")[0], views)


def test_a_path_need_not_be_utf_8(tmp_path):
    write_tensors(path := tmp_path / os.fsdecode(b"caf\xe9"), {"w": torch.ones(2)}, {})
    assert read_tensors(path)[0]["w"].tolist() == [1, 1]


def test_every_cut_and_a_false_size_are_damage(tmp_path):
    write_tensors(path := tmp_path / "file", {"w": torch.ones(3, 2).T}, {})
    whole = path.read_bytes()
    for content in [whole.replace(b"[2,3]", b"[9,9]"), *(whole[:n] for n in range(len(whole)))]:
        path.write_bytes(content)
        with pytest.raises(DamagedFileError):
            read_tensors(path)
