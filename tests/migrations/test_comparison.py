from dsbo_node.migrations.comparison import upgrade_comparison


def test_seeds_are_filled_in_only_where_they_are_evident():
    rows = [{"histories": [[], []]}, {"histories": [[]]}, {"histories": [[]], "seeds": [7]}]
    upgraded = upgrade_comparison({"design": {"seeds": [3, 7, 3]}, "rows": rows})
    assert [row["seeds"] for row in upgraded["rows"]] == [[3, 7], [""], [7]]
    assert upgraded["warnings"] == []


def test_a_current_record_is_unchanged():
    rows = [{"histories": [[]], "seeds": [7]}]
    stored = {"design": {"seeds": [3, 7]}, "rows": rows, "warnings": ["at the edge of its grid"]}
    assert upgrade_comparison(stored) == stored
