"""Numbers are read as people write them, or refused where they could mean two things."""

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from dsbo_node.data.tables.columns import plain_numbers
from tests.data.tables.columns.typing_helpers import column, levels_by_row, refused, typed


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "-2", "", "1,25e2"], [1.5, -2, nan, 125]),
        (["1,234.5", "12", "1,234,567"], [1234.5, 12, 1234567]),
        (["1.234,5", "4.249", "12"], [1234.5, 4249, 12]),
        (["1 234,5", "2\u00a0000", "3\u202f000"], [1234.5, 2000, 3000]),
        (["1'234.50", "12\u2019000"], [1234.5, 12000]),
        (["12,34,567", "950"], [1234567, 950]),
        (["$4,249", "-$3", "$-4", "($5)", "$ (6)", "0"], [4249, -3, -4, -5, -6, 0]),
        (["1.200,50 €", "3 EUR"], [1200.5, 3]),
        (["CHF 12.50", "CHF 1'000"], [12.5, 1000]),
        (["37%", "5.5 %", "-100%"], [0.37, 0.055, -1]),
        (["72.5 kg", "80kg", "NA"], [72.5, 80, nan]),
        (["1 year", "2 years"], [1, 2]),
        (["24.5 kg/m2", "31 kg/m²"], [24.5, 31]),
        (["36,6 °C", "-2 °C"], [36.6, -2]),
        (["(3.5)", "\u22122", "+4", "12.50-", "5.", ".5"], [-3.5, -2, 4, -12.5, 5, 0.5]),
        (["<60", "72", ">= 90", "≤5"], [60, 72, 90, 5]),
        (["?", "1", "-", ".", "Unknown", "#DIV/0!", "n.a."], [nan, 1, nan, nan, nan, nan, nan]),
        (["0.249", "4.249"], [0.249, 4.249]),
        (["\uff13\uff10\uff0e\uff15", "\uff17"], [30.5, 7]),
        ([" 1.5", "2 "], [1.5, 2]),
    ],
)
@pytest.mark.parametrize("delimiter", [",", ";"])
def test_usual_spellings_give_their_numbers(cells, expected, delimiter):
    assert_array_equal(column(cells, saved_with=delimiter), expected)


def test_three_digits_after_a_mark_need_something_to_show_what_it_means():
    points, commas = ["4.249", "12.300"], ["4,249", "12,300"]
    for cells in (points, commas):
        assert "is ambiguous" in str(refused({"a": cells}, saved_with=";"))
    assert_array_equal(column(points), [4.249, 12.3])
    assert_array_equal(column(commas), [4249, 12300])
    assert_array_equal(column(points, saved_with=";", decimal=","), [4249, 12300])
    assert_array_equal(column(points, saved_with=";", infer_formats=False), [4.249, 12.3])
    for other, expected in ((["1,5", "2"], [4249, 12300]), (["1.5 kg", "2 kg"], [4.249, 12.3])):
        table = typed({"a": points, "b": other}, saved_with=";")
        assert_array_equal(table.features["a"], expected)
    both = {"a": points, "b": ["1,5", "2"], "c": ["1.5", "2"]}
    assert "is ambiguous" in str(refused(both, saved_with=";"))
    assert column(["4.249"] * 300 + ["4.25"], saved_with=";")[0] == 4.249


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["70 kg", "154 lb", "80 kg"], "row 3, column 'a': '154 lb' has another unit than 'kg'"),
        (["$5", "€6"], "'€6' has another unit"),
        (["5%", "6%", "0.07"], "'0.07' has no unit"),
        (["1.5", "2.5", "3,5"], "'3,5' is not a number like the others"),
        (["1", "2", "6O"], "'6O' is not a number"),
        (["1", "2", "1,23,4"], "'1,23,4' is not a number"),
        (["1", "2", "12.5¹"], "'12.5¹' is not a number"),
        (["1", "1e99"], "'1e99' is too large"),
    ],
)
def test_a_doubtful_cell_is_named_and_no_fix_would_drop_the_numbers(cells, message):
    error = refused({"a": cells})
    assert message in str(error)
    assert not error.issues[0].fix


def test_an_unknown_word_among_numbers_gets_a_marker_for_its_column_only():
    columns = {"a": [*range(0, 90, 9), "pending"], "b": ["pending"] * 11}
    (issue,) = refused(columns, missing=["?"]).issues
    table = typed(columns, **issue.fix)
    assert np.isnan(table.features["a"][-1])
    assert levels_by_row(table.features["b"])[-1] == "pending"


def test_what_was_inferred_is_said_once():
    table = typed({"a": ["<60", "<50", "70"], "b": ["$1,200", "?", "$3"], "c": ["1", "?", "2"]})
    assert set(table.notes) == {
        "in 'a', a limit such as '<60' counts as its number",
        "in 'b', the numbers are in $",
        "in 'b', commas separate thousands",
        "in 'b', 'c', '?' counts as missing",
    }
    assert table.units == {"b": "$"}
    assert typed({"a": ["1.5", "", "NA"]}).notes == ()


def test_under_privacy_no_row_decides_the_decimal_mark():
    columns = {"a": ["4,249", "1,5"]}
    (issue,) = refused(columns, protects_each_row=True).issues
    assert_array_equal(
        typed(columns, protects_each_row=True, **issue.fix).features["a"], [4.249, 1.5]
    )


def test_blocks_of_columns_give_what_python_reads(monkeypatch):
    monkeypatch.setattr(plain_numbers, "CELLS_IN_A_BLOCK", 200)
    random = np.random.default_rng(0)
    columns, expected = {}, {}
    for number in range(60):
        values = random.normal(0, 10 ** random.integers(1, 6), 20).round(random.integers(3))
        values[random.random(20) < 0.2 * (number % 3)] = nan
        gap = random.choice(["", "NA", "?"])
        mark = random.choice([".", ","])
        cells = [gap if np.isnan(value) else str(value).replace(".", mark) for value in values]
        columns[f"c{number}"], expected[f"c{number}"] = cells, values
        if number % 7 == 0:
            columns[f"d{number}"] = ["2031-01-31"] * 20
    table = typed(columns, saved_with=";")
    assert_array_equal([table.features[name] for name in expected], list(expected.values()))
