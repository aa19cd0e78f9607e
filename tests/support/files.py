"""Small files of rows, and what a run says when it refuses one."""

import csv
import io
import zipfile

import openpyxl
import pytest
import yaml

from dsbo import InputError
from dsbo_node.data.tables.issues import apply_fix
from tests.support.builders import sites


def refusal(run, settings, backend="sim"):
    with pytest.raises(InputError) as caught:
        run(settings, backend)
    return str(caught.value)


def pasted(settings, message):
    """The run file with the message's last lines added."""
    return settings | apply_fix(settings, yaml.safe_load(message.split("the run file:\n")[1]))


def write_workbook(name, *sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"part {number + 1}") if number else book.active
        for row in rows:
            sheet.append(row)
    book.save(name)


def write_ods(name, rows):
    """Write an OpenDocument file with one sheet, whose rows are given as XML."""
    namespaces = " ".join(
        f'xmlns:{each}="urn:oasis:names:tc:opendocument:xmlns:{each}:1.0"'
        for each in ("office", "table", "text")
    )
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Sheet">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )


def table(**columns):
    text = io.StringIO()
    csv.writer(text).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return text.getvalue()


def plain(contents, suffix=".csv", rounds=10, **data):
    return sites(contents, suffix, rounds, **{"target": "y", "id": None} | data)
