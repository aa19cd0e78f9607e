"""Text files as people save them give the clean file's cells, and say what was inferred."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import random
import zipfile

import pyarrow as pa
import pytest

from tests.data.tables.readers.reading import (
    BODY,
    CLEAN,
    HEADER,
    NAMES,
    ROWS,
    TEXTS,
    join_notes,
    join_rows,
    list_rows,
    read,
    refuse,
)

QUOTED = [[f'"{cell}"' for cell in row] for row in [NAMES, *ROWS]]
TOTALS = f"{sum(row[1] for row in ROWS)},{sum(row[2] for row in ROWS)}"
SAVED = {
    "clean": (CLEAN, ""),
    "bom-crlf": (codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode() + b"\x1a", ""),
    "cr": (CLEAN.replace("\n", "\r"), ""),
    "double-spaced": (CLEAN.replace("\n", "\r\r\n"), ""),
    "cp1252": (CLEAN.encode("cp1252"), "encoding is cp1252"),
    "unicode-text": (CLEAN.replace(",", "\t").encode("utf-16"), "utf-16; its cells are sep"),
    "semicolons": (CLEAN.replace(",", ";"), "by semicolons"),
    "bars": (CLEAN.replace(",", "|"), "by '|'"),
    "spaces": (join_rows(QUOTED, "   ").replace("\n", " \n "), "by spaces"),
    "quotes-after-spaces": (join_rows(QUOTED, ", "), ""),
    "sep-line": ("sep=;\n" + CLEAN.replace(",", ";"), "skipped row 1 above"),
    "title": ("Patients, by state\n\n" + CLEAN, "row 1 above the table ('Patients, by state')"),
    "title-is-the-target": ("State,,,,\n,,,,\n" + CLEAN, "row 1 above"),
    "details": ("Exported,2031-01-31\nRows,30\n# by hand\n" + CLEAN, "rows 1 to 3 above"),
    "group-names": ("Patient,Body,,,State\n" + CLEAN, "row 1 above"),
    "units": (HEADER + ",years,kg,,\n" + BODY, "row 2 below the header"),
    "footnote": (CLEAN + "\nSource: the registry\n", "row 33 below the table, as notes"),
    "footnotes": (CLEAN + "1 Weighed, a, b, c, d, e, f\n(30 rows)\n", "rows 32 to 33 below"),
    "note-under-the-target": (CLEAN + ",,,,see appendix\n", "row 32 below"),
    "note-with-a-count": (CLEAN + "\nn,30,,,\n", "row 33 below"),
    "fence": (f"```csv\n{CLEAN}```\n", "row 33 below"),
    "named-totals": (CLEAN + f"Total,{TOTALS},,\nMean,49.5,64.75,,\n", "rows 32 to 33 below"),
    "bare-totals": (CLEAN + f",{TOTALS},,\n", "row 32 below"),
    "joined": (HEADER + join_rows(ROWS[:9]) + HEADER + join_rows(ROWS[9:]), "header in row 11"),
    "empty-rows": (CLEAN.replace("\nP007", "\n\n,,,,\n  \nP007") + ",,,,\n", ""),
    "trailing-separators": (HEADER + BODY.replace("\n", ",\n"), ""),
    "empty-columns": (CLEAN.replace("\n", ",,\n"), ""),
    "r": (HEADER + join_rows([f'"{n}"', *row] for n, row in enumerate(ROWS)), "as R writes"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_it_was_saved_gives_the_clean_cells_and_says_how(name):
    content, told = SAVED[name]
    table = read("a.csv", content)
    assert (table.column_names, list_rows(table)) == (NAMES, TEXTS)
    assert told in join_notes(table) and bool(told) == bool(table.notes)


def test_compressed_files_and_unknown_suffixes_are_read():
    text, archive = CLEAN.encode(), io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        writer.writestr("a.csv", text)
        writer.writestr("__MACOSX/._a.csv", "")
    files = {
        "a.csv.gz": gzip.compress(text[:99]) + gzip.compress(text[99:]),
        "a.CSV.BZ2": bz2.compress(text[:99]) + bz2.compress(text[99:]),
        "a.csv.xz": lzma.compress(text),
        "a.csv.zst": pa.compress(text, "zstd", asbytes=True),
        "a.zip": archive.getvalue(),
        "a.data": text,
    }
    for name, content in files.items():
        assert list_rows(read(name, content)) == TEXTS, name
    assert "cannot read" in str(refuse("a.csv.gz", gzip.compress(text)[:-40]))
    assert read("a.txt", "1 3:0.5\n0\n1 1:2\n").sparse_cells.data.tolist() == [0.5, 2]


def test_an_accent_far_into_a_file_decides_its_encoding():
    plain = BODY.replace("ü", "u").replace("è", "e") * 300
    table = read("a.csv", (HEADER + plain + BODY).encode("cp1252"))
    assert list_rows(table)[-30:] == TEXTS
    assert "not utf-8 text" in str(refuse("a.csv", encoding="utf-8"))
    assert "utf-16-le" in str(refuse("a.csv", "a,state\n1,x\n".encode("utf-16-le")))


def test_no_example_is_taken_for_a_remark_however_empty_it_is():
    generator = random.Random(0)
    for _ in range(30):
        rows = [list(row) for row in TEXTS]
        for row in (rows[0], rows[-1], rows[-2]):
            for column in generator.sample(range(5), generator.randrange(5)):
                row[column] = generator.choice(["", "", "NA"])
        assert list_rows(read("a.csv", HEADER + join_rows(rows))) == rows
        assert list_rows(read("a.csv", join_rows(rows), columns=NAMES)) == rows
    for last in ("Total,31,70.5,Genève,well", "P030,3O,70.5,Bern,dead", "P030,,,,dead"):
        assert len(read("a.csv", f"{CLEAN}{last}\n").row_numbers) == 31
    new = read("a.csv", f"{CLEAN},,,Bern,\n\nThe end\n", options={"model_columns": ["age", "city"]})
    assert list_rows(new)[-1] == ["", "", "", "Bern", ""]


def test_under_privacy_other_rows_never_decide_against_a_row_with_a_target():
    content = CLEAN + ",,,,see appendix\nSource: the registry\n"
    table = read("a.csv", content, options={"protects_each_row": True})
    assert table.row_numbers[-1] == 32
    assert "skipped row 33" in table.notes[0] and "kept the unusual row 32" in table.notes[1]


@pytest.mark.parametrize(
    ("last_row", "fix"),
    [
        (b"P999,50,70,K\xf6ln,well\n", {"encoding": "cp1252"}),
        (b'P999,50,70,"the \\"old\\", town",well\n', {"escape": "backslash"}),
    ],
)
def test_under_privacy_no_row_decides_the_encoding_or_the_escapes(last_row, fix):
    content, private = (
        CLEAN.encode("cp1252" if "encoding" in fix else "utf-8"),
        {"protects_each_row": True},
    )
    assert refuse("a.csv", content + last_row, options=private).issues[0].fix == fix
    assert list_rows(read("a.csv", options=private, **fix))[:-1] == TEXTS


def test_keys_override_what_would_be_inferred():
    noted = CLEAN + "Source: the registry\n"
    assert len(read("a.csv", noted, skip_footer=0).row_numbers) == 31
    assert len(read("a.csv", noted, data={"infer_formats": False}).row_numbers) == 31
    cut = read("a.csv", "x\n" + noted + ",,\n", skip_rows=1, skip_footer=2)
    assert (list_rows(cut), cut.row_numbers[0], cut.notes) == (TEXTS[:-1], 3, ())
    assert read("a.csv", CLEAN.replace(",", ";"), delimiter=",").cells.num_columns == 1
    renamed = read("a.csv", "Title,a,b,c,d\n" + CLEAN, {"target": "y"}, rename={"State": "y"})
    assert list_rows(renamed) == TEXTS


def test_short_rows_end_in_empty_cells_and_long_ones_are_refused():
    rows = [[*row, "seen"] if n % 3 == 1 else row for n, row in enumerate(TEXTS)]
    table = read("a.csv", join_rows([[*NAMES, "note"], *rows]))
    assert list_rows(table) == [[*row, ""][:6] for row in rows]
    assert table.row_numbers.tolist() == list(range(2, 32))
    assert "the end of rows 2, 4, 5 and 17 more are empty" in join_notes(table)
    assert "row 9: 6 cells where the header has 5" in str(
        refuse("a.csv", CLEAN.replace("57.25", "57,25"))
    )
    assert "row 2: 6 cells" in str(refuse("a.csv", HEADER + BODY.replace(".", ",")))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r'"say \"no\", please"', 'say "no", please'),
        (r'"5\" pipe in C:\\x"', r'5" pipe in C:\x'),
        (r'"C:\files\"', "C:\\files\\"),
        (r'"a \""b\"" c"', r"a \"b\" c"),
    ],
)
def test_a_backslash_escapes_a_quote_only_where_the_rows_need_that(written, meant):
    table = read("a.csv", CLEAN.replace("Genève", written))
    assert list_rows(table)[1] == [*TEXTS[1][:3], meant, "sick"]


@pytest.mark.parametrize("closing", ['5" wide', '5"', "5"])
@pytest.mark.parametrize("order", [("a", "note", "y"), ("a", "y", "note"), ("note", "a", "y")])
def test_a_stray_quote_is_named(order, closing):
    notes = {10: '"as above', 60: f"pipe {closing}"}
    rows = [{"a": n, "note": notes.get(n, "ok"), "y": n % 2} for n in range(100)]
    content = join_rows([order, *([row[name] for name in order] for row in rows)])
    error = refuse("a.csv", content, {"target": "y"})
    assert "row 12: a quote" in str(error) and error.issues[0].fix == {"quote": "none"}
    assert len(read("a.csv", None, {"target": "y"}, quote="none").row_numbers) == 100


def test_a_stray_quote_is_found_among_free_text_and_a_real_one_is_not():
    def content(notes):
        rows = (f"n{'x' * i},{'m' * i}@a,{i},{i % 2},{notes.get(i, 'ok')}\n" for i in range(100))
        return "name,mail,a,state,note\n" + "".join(rows)

    assert "row 12: a quote" in str(refuse("a.csv", content({10: '"big pipe', 60: 'pipe 5"'})))
    real = {10: '"Sizes:\n8,9,10,12,14"', 20: '"one\ntwo, three"', 99: '"ends so\n"'}
    assert len(read("a.csv", content(real)).row_numbers) == 100


def test_a_file_without_a_header_loses_no_row():
    numbered = ["x1", "x2", "x3", "x4", "state"]
    assert refuse("a.csv", BODY).issues[0].fix == {"columns": numbered}
    assumed = read("a.csv", "|1x3 Cross validator\n" + BODY, options={"assume_last_target": True})
    assert (assumed.file.columns, list_rows(assumed)) == (numbered, TEXTS)
    by_number = read("a.csv", BODY.replace(",", ";").replace(".", ","), {"target": "3"})
    assert (by_number.column_names[1:4], len(by_number.cells)) == (["x2", "3", "x4"], 30)
    for content in (BODY, CLEAN, "Patients\n" + BODY):
        assert list_rows(read("a.csv", content, columns=NAMES)) == TEXTS
    # The target's name is one of its values here.
    assert "no header" in str(refuse("a.csv", BODY, {"target": "sick"}))
    assert refuse("a.csv", "a,b,c,d,e\n" + BODY, columns=NAMES).issues[0].fix == {"skip_rows": 1}
    assert "has 5 columns" in str(refuse("a.csv", BODY, columns=[*NAMES, "more"]))


def test_years_can_be_a_header():
    content = join_rows([["state", 2020, 2021], *([row[4], row[1], row[2]] for row in ROWS)])
    for target in ("2021", "stat"):
        assert read("a.csv", content, {"target": target}).column_names == ["state", "2020", "2021"]


def test_json_lines_keep_their_types_and_may_lack_keys(monkeypatch):
    monkeypatch.setattr("dsbo_node.data.tables.readers.json_lines.BATCH_BYTES", 200)
    records = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
    assert list_rows(read("a.jsonl", "\n".join(map(json.dumps, records)))) == ROWS
    del records[0]["weight"]
    records[29] |= {"age": "?", "seen": "2031-01-31T23:00+02:00", "key": 2**60 + 1}
    table = read("a.ndjson", "\n\n".join(map(json.dumps, records)))
    rows = list_rows(table)
    assert rows[0] == ["P000", "20", "Zürich", "well", None, None, None]
    assert rows[29] == [
        "P029",
        "?",
        "St Gallen",
        "sick",
        79.25,
        records[29]["seen"],
        str(2**60 + 1),
    ]
    assert table.row_numbers[29] == 59
    assert "row 1: '[' is not a whole JSON object" in str(
        refuse("a.json", json.dumps(records, indent=1))
    )
