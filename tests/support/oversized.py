"""Small or cheap files that claim, or unpack to, more than a limit allows."""

import bz2
import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
from numpy.lib import format as npy
from pyarrow import parquet

from tests.support.files import write_ods

MIB = 2**20


def wide_csv(path):
    names = [f"c{number}" for number in range(500_000)]
    path.write_text(",".join([*names, "y"]) + "\n" + ("0," * len(names) + "1\n") * 3)


def huge_csv(path):
    with path.open("wb") as file:
        file.truncate(2048 * MIB + 1)


def many_cells(path):
    """Empty ones, which take a byte each."""
    with path.open("w") as file:
        file.write(",".join([*(f"c{number}" for number in range(9999)), "y"]) + "\n")
        file.writelines(["," * 9999 + "1\n"] * 27_000)


def packed(compress):
    # Streams may follow each other, so one compressed piece can stand for many.
    return lambda path: path.write_bytes(compress(b"a,y\n") + compress(b"0,1\n" * 2 * MIB) * 400)


def repeated_text(length, rows, nested=False):
    def write(path):
        text = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["x" * length])
        text = (
            pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32), text) if nested else text
        )
        table = pa.table({"note": text, "y": np.arange(rows) % 2})
        parquet.write_table(
            table, path, compression="zstd", store_schema=False, dictionary_pagesize_limit=2**30
        )

    return write


def many_rows(path):
    piece = pa.table({name: pa.nulls(10**7, pa.int8()) for name in "abcdefghy"})
    with parquet.ParquetWriter(path, piece.schema) as writer:
        for _ in range(3):
            writer.write_table(piece)


def false_header(shape):
    def write(path):
        header = io.BytesIO()
        npy.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("x.npy", header.getvalue() + bytes(80))

    return write


def wide_npz(path):
    np.savez_compressed(path, x=np.zeros((2, 10**7), np.int8), y=[0, 1])


def far_cell(path):
    book = openpyxl.Workbook()
    book.active.append(["a", "y"])
    book.active["XFD1048576"] = 1
    book.save(path)


def repeated_cells(path):
    cell = 'table:number-columns-repeated="90" office:value-type="float" office:value="1"'
    row = 'table:number-rows-repeated="1000000"'
    write_ods(path, f"<table:table-row {row}><table:table-cell {cell}/></table:table-row>")


def many_keys(path):
    """Each line has a key of its own, and so an empty cell for those of all others."""
    path.write_text("".join(f'{{"c{number}": 1}}\n' for number in range(19_000)))


def short_rows(path):
    path.write_text(",".join([*(f"c{n}" for n in range(9999)), "y"]) + "\n" + "1\n" * 10**6)


def many_indices(path):
    with path.open("w") as file:
        for row in range(2100):
            file.write(f"{row % 2} " + " ".join(f"{row * 1000 + i}:1" for i in range(1000)) + "\n")


def text(content):
    return lambda path: path.write_text(content())


def wide_matrix(path):
    np.save(path, np.zeros((5000, 5000), np.int8))


# By file name: how to write it, and what its refusal says.
TABLES = {
    "wide.csv": (wide_csv, "500,001 columns pass the limit of 20,000"),
    "huge.csv": (huge_csv, "larger than the limit of 2 GiB"),
    "cells.csv": (many_cells, "limit of 250,000,000 values"),
    "bomb.csv.gz": (packed(gzip.compress), "limit"),
    "bomb.csv.bz2": (packed(bz2.compress), "limit"),
    "repeated.parquet": (repeated_text(MIB, 5000), "limit of 2 GiB once unpacked"),
    "long.parquet": (repeated_text(MIB, 1000), "limit of 10,000 bytes for a category"),
    "lists.parquet": (repeated_text(MIB, 5000, nested=True), "limit of 2 GiB once unpacked"),
    "rows.parquet": (many_rows, "limit of 250,000,000 cells"),
    "false.npz": (false_header((10**6, 10**6)), "shorter than its header says"),
    "wide.npz": (wide_npz, "columns pass the limit of 20,000"),
    "far.xlsx": (far_cell, "limit of 20,000,000 cells"),
    "repeated.ods": (repeated_cells, "limit of 20,000,000 cells"),
    "keys.jsonl": (many_keys, "limit of 250,000,000 cells"),
    "short.csv": (short_rows, "limit of 250,000,000 cells"),
    "indices.svm": (many_indices, "limit of 2,000,000 indices"),
}
GRAPHS = {
    "nodes.edges": (text(lambda: "".join(f"{i} {i + 1}\n" for i in range(10**6))), "100,000 nodes"),
    "lines.edges": (text(lambda: "0 1\n" * 5_000_000), "limit of 4,000,001 lines"),
    "nodes.gml": (
        text(lambda: "graph [\n" + "".join(f"node [ id {i} ]\n" for i in range(10**6)) + "]"),
        "limit of 100,000 nodes",
    ),
    "nodes.graphml": (
        text(lambda: "<graphml><graph>" + "".join(f'<node id="{i}"/>' for i in range(10**6))),
        "limit of 100,000 nodes",
    ),
    "matrix.csv": (text(lambda: ("0," * 3999 + "1\n") * 4000), "limit of 2,000 rows or columns"),
    "matrix.npy": (wide_matrix, "up to 2,000 rows"),
}


def settings_for(name: str) -> tuple[dict, str]:
    """Writes the file. Gives a run that reads it, and what the refusal must say."""
    write, message = (TABLES | GRAPHS)[name]
    write(Path(name))
    run = {"problem": {"name": "l2-tuning"}, "algorithm": {"name": "dsgda-local"}}
    if name in GRAPHS:
        return run | {"topology": name, "data": {"name": "synthetic"}}, message
    return run | {"topology": {"nodes": 1}, "data": {"name": "table", "train": name}}, message
