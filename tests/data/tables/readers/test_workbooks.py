"""Workbooks give the cells that their users see."""

import zipfile
from datetime import date

import openpyxl
from openpyxl.styles import Font

from tests.data.tables.readers.reading import NAMES, ROWS, join_notes, list_rows, read, refuse
from tests.support.files import write_ods, write_workbook

TABLE = [NAMES, *ROWS]


def edit_workbook(change):
    book = openpyxl.load_workbook("a.xlsx")
    change(book.active)
    book.save("a.xlsx")


def test_the_table_is_found_between_a_title_and_notes():
    rows = [["Patients"], [], *TABLE, [], ["checked", "by us", None, None, "see appendix"]]
    write_workbook("a.xlsx", [[None, *row] for row in rows])
    edit_workbook(lambda sheet: sheet.merge_cells("B1:F1"))
    edit_workbook(lambda sheet: setattr(sheet["XFD1048576"], "font", Font(bold=True)))
    table = read("a.xlsx")
    assert (table.column_names, list_rows(table)) == (NAMES, ROWS)
    assert table.row_numbers.tolist() == list(range(4, 34))
    assert "row 1 above" in table.notes[0] and "row 35 below" in table.notes[1]


def test_a_column_of_mixed_cells_is_text():
    rows = [["a", "code", "state"], [1.5, "007", date(2031, 1, 31)], ["#DIV/0!", "12", True]]
    write_workbook("a.xlsx", rows)
    table = read("a.xlsx", decimal=",")
    assert list_rows(table) == [["1,5", "007", "2031-01-31"], ["#DIV/0!", "12", "True"]]
    assert table.stored_types == {"code": "text"}


def test_a_second_table_must_be_chosen_and_a_sheet_of_notes_need_not():
    codes = [["column", "meaning"], *([name, "as in the study's protocol"] for name in NAMES)]
    write_workbook("a.xlsx", [["Read me"]], TABLE, codes)
    table = read("a.xlsx")
    assert list_rows(table) == ROWS
    assert table.notes == ("read the sheet 'part 2', and not 'Sheet', 'part 3'",)
    for second in (TABLE, ROWS):
        write_workbook("a.xlsx", TABLE[:9], second)
        assert "has the sheets 'Sheet', 'part 2'" in str(refuse("a.xlsx"))
    assert list_rows(read("a.xlsx", sheet="Sheet")) == ROWS[:8]
    assert "did you mean 'part 2'" in str(refuse("a.xlsx", sheet="part2"))


def test_merged_cells_give_their_value_to_all_that_they_cover():
    write_workbook("a.xlsx", TABLE)
    edit_workbook(lambda sheet: [sheet.merge_cells(cells) for cells in ("D2:D4", "B6:C6")])
    table = read("a.xlsx")
    rows = list_rows(table)
    assert [row[3] for row in rows[:5]] == ["Zürich"] * 4 + ["Genève"]
    assert rows[4][1:3] == [48, 48]
    assert "merged cells give their value to rows 3, 4, 6" in join_notes(table)


def test_a_formula_without_a_saved_value_is_refused_where_it_matters():
    write_workbook("a.xlsx", [*TABLE, ["Total", "=SUM(B2:B31)"]])
    assert list_rows(read("a.xlsx")) == ROWS
    edit_workbook(lambda sheet: sheet.cell(5, 3, "=B5*2"))
    assert "row 5, column 'weight': a formula has no saved value" in str(refuse("a.xlsx"))
    assert len(read("a.xlsx", data={"ignore": ["weight"]}).cells) == 30

    with zipfile.ZipFile("a.xlsx") as old, zipfile.ZipFile("b.xlsx", "w") as new:
        for name in old.namelist():
            content = old.read(name).replace(b"<v></v>", b"<v />")
            new.writestr(name, content.replace(b"B5*2</f><v />", b"B5*2</f><v>82</v>"))
    assert list_rows(read("b.xlsx"))[3][2] == 82


def test_an_open_document_sheet_is_read_with_its_merged_cells():
    def write_cell(cell):
        if isinstance(cell, str):
            return f'<table:table-cell office:value-type="string"><text:p>{cell}</text:p>'
        return f'<table:table-cell office:value-type="float" office:value="{cell}">'

    rows = [[write_cell(cell) + "</table:table-cell>" for cell in row] for row in TABLE]
    rows[1][3] = rows[1][3].replace(" office", ' table:number-rows-spanned="2" office')
    rows[2][3] = "<table:covered-table-cell/>"
    content = "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in rows)
    # LibreOffice writes the formatted rest of a sheet like this.
    content += (
        '<table:table-row table:number-rows-repeated="1048000">'
        '<table:table-cell table:number-columns-repeated="1024"/></table:table-row>'
    )
    write_ods("a.ods", content)
    assert list_rows(read("a.ods")) == [ROWS[0], [*ROWS[1][:3], "Zürich", "sick"], *ROWS[2:]]


def test_a_file_that_is_no_workbook_is_named():
    with zipfile.ZipFile("a.ods", "w") as archive:
        archive.writestr("content.xml", "<cut")
    assert "cannot read" in str(refuse("a.ods"))
    for name in ("a.xlsx", "a.xls"):
        assert "it is not a workbook" in str(refuse(name, "<html>a table</html>"))
