from dsbo_node.migrations.comparison import upgrade_comparison


def test_seeds_are_filled_in_only_where_they_are_evident():
    rows = [{"histories": [[], []]}, {"histories": [[]]}, {"histories": [[]], "seeds": [7]}]
    upgraded = upgrade_comparison({"design": {"seeds": [3, 7, 3], "select": "loss"}, "rows": rows})
    assert [row["seeds"] for row in upgraded["rows"]] == [[3, 7], [""], [7]]
    assert upgraded["warnings"] == []


def test_last_scores_are_shifted_to_the_stored_mean():
    rows = [{"histories": [[{"loss": 9.0}, {"loss": 3.0}], [{"loss": 5.0}]], "loss": 2.0}]
    upgraded = upgrade_comparison({"design": {"seeds": [0, 1], "select": "loss"}, "rows": rows})
    assert upgraded["rows"][0]["selecting_scores"] == [1.0, 3.0]


def test_a_current_record_is_unchanged():
    stored = {
        "design": {"seeds": [3, 7], "select": "loss"},
        "rows": [{"histories": [[]], "seeds": [7], "loss": 0.5, "selecting_scores": [0.5]}],
        "warnings": ["at the edge of its grid"],
        "unfinished_trials": [],
    }
    assert upgrade_comparison(stored) == stored
