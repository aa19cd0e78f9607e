"""Small files of rows, and what a run says when it refuses one."""

import csv
import io

import openpyxl
import pytest
import yaml

from dsbo import InputError
from dsbo_node.data.tables.issues import with_fix
from tests.support.builders import sites


def refusal(run, settings, backend="sim"):
    with pytest.raises(InputError) as caught:
        run(settings, backend)
    return str(caught.value)


def pasted(settings, message):
    """The run file with the message's last lines added."""
    return settings | with_fix(settings, yaml.safe_load(message.split("the run file:\n")[1]))


def write_workbook(name, *sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"part {number + 1}") if number else book.active
        for row in rows:
            sheet.append(row)
    book.save(name)


def table(**columns):
    text = io.StringIO()
    csv.writer(text).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return text.getvalue()


def plain(contents, suffix=".csv", rounds=10, **data):
    return sites(contents, suffix, rounds, **{"target": "y", "id": None} | data)
