"""A run refuses sites that disagree, and the lines that it suggests give the clean result."""

import re

import numpy as np
import pytest
import yaml

from dsbo import InputError
from dsbo_node.data.tables.agreement import comparison
from launcher.sim.transport import SimTransport
from tests.support.builders import sites
from tests.support.outputs import result_bytes, schema_of


def make_csv(seed, rows=120, **changes):
    """Write a site's patients. A change is a function of the column, a new name, or None."""
    random = np.random.default_rng(seed)
    columns = {
        "glucose": random.lognormal(4.7, 0.2, rows).round(),
        "heat": random.normal(37, 0.6, rows).round(1),
        "sex": random.choice(["male", "female"], rows),
        "smoker": random.choice(["yes", "no"], rows),
    }
    columns["y"] = np.where(columns["glucose"] + random.normal(0, 9, rows) > 110, "sick", "well")
    for name, change in changes.items():
        if callable(change):
            columns[name] = change(columns[name])
        else:
            columns[change] = columns.pop(name)
    columns.pop(None, None)
    lines = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def study(*contents, **data):
    return sites(contents, rounds=3, target="y", id=None, **data)


def mend(run, settings, match, backend="sim"):
    """Return the settings with the lines pasted in that the refusal ends with."""
    with pytest.raises(InputError, match=match) as refusal:
        run(settings, backend)
    lines = yaml.safe_load(str(refusal.value).partition("add this to the run file:")[2])
    settings["data"] |= lines.get("data", {})
    for name, node in lines.get("topology", {}).get("nodes", {}).items():
        own = settings["topology"]["nodes"][name]["data"]
        settings["topology"]["nodes"][name]["data"] = (own if isinstance(own, dict) else {}) | node[
            "data"
        ]
    return settings


def list_scalings(result):
    fields = schema_of(result)["schema"]["fields"]
    return [number for field in fields for number in (field["shift"], field["scale"])]


ODD = {
    "glucose": lambda values: values / 18.016,
    "heat": lambda values: values * 1.8 + 32,
    "sex": lambda values: np.where(values == "male", "M", "F"),
    "smoker": lambda values: (values == "yes").astype(int),
}


@pytest.mark.parametrize("backend", ["sim", pytest.param("local", marks=pytest.mark.slow)])
def test_one_refusal_mends_units_and_levels(run, backend):
    clean = run(study(make_csv(0), make_csv(1), make_csv(2)))
    odd = study(make_csv(0), make_csv(1), make_csv(2, **ODD))
    mended = run(mend(run, odd, "(?s)(?=.*'glucose' at c)(?=.*'heat' at c).*'sex' at c", backend))
    assert list_scalings(mended) == pytest.approx(list_scalings(clean))
    assert mended.summary["metrics"]["val_loss"] == pytest.approx(
        clean.summary["metrics"]["val_loss"], rel=1e-4
    )


def test_half_of_the_sites_are_named_once_and_each_gets_its_line(run):
    odd = [make_csv(seed, glucose=ODD["glucose"]) for seed in (2, 3)]
    match = r"^column 'glucose' at c, d [^\n]*\(compared with a, b\)[^\n]*so much\nIf"
    nodes = mend(run, study(make_csv(0), make_csv(1), *odd), match)["topology"]["nodes"]
    assert [nodes[site]["data"]["scale"] for site in "cd"] == [{"glucose": 18.016}] * 2


def test_a_suggestion_takes_in_the_sites_present_scale(run):
    settings = study(make_csv(0), make_csv(1, glucose=ODD["glucose"]))
    settings["topology"]["nodes"]["b"]["data"] = {"train": "b.csv", "scale": {"glucose": 0.018016}}
    mended = mend(run, settings, "'glucose' at b")
    assert mended["topology"]["nodes"]["b"]["data"]["scale"] == {"glucose": 18.016}


def test_a_renamed_column_gives_the_clean_bytes(run):
    clean = run(study(make_csv(0), make_csv(1)))
    renamed = mend(run, study(make_csv(0), make_csv(1, glucose="gluc")), "'gluc' at b may be")
    assert result_bytes(run(renamed).path) == result_bytes(clean.path)


@pytest.mark.parametrize("protects_each_row", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_optional_column_is_as_if_it_were_empty(run, protects_each_row):
    def make_study(change):
        contents = make_csv(0, 2000), make_csv(1, 2000, heat=change, sex=change)
        privacy = {"privacy": {"epsilon": 8}, "algorithm": {"name": "dsgda-local", "rounds": 3}}
        return study(*contents, levels={"y": ["sick", "well"]}) | (
            privacy if protects_each_row else {}
        )

    lacking = run(mend(run, make_study(None), "'heat' at b is absent"))
    assert {"heat", "sex=male"} <= {*schema_of(lacking)["features"]}
    if not protects_each_row:
        empty = run(make_study(lambda values: [""] * len(values)))
        assert result_bytes(lacking.path) == result_bytes(empty.path)


@pytest.mark.slow
def test_private_sites_are_compared_by_their_noised_releases(run):
    odd = {name: ODD[name] for name in ("glucose", "sex")}
    settings = study(make_csv(0, 3000), make_csv(1, 3000, **odd), levels={"y": ["sick", "well"]})
    settings |= {"privacy": {"epsilon": 8}, "algorithm": {"name": "dsgda-local", "rounds": 3}}
    mended = mend(run, settings, "(?s)(?=.*'glucose' at b).*'sex' at b")
    assert mended["topology"]["nodes"]["b"]["data"]["scale"] == {"glucose": 18.016}
    run(mended)


def test_a_warm_start_is_checked_against_the_stored_encoder(run):
    start = {"init_from": str(run(study(make_csv(0), make_csv(1))).path)}
    settings = study(make_csv(0), make_csv(1, **ODD)) | start
    mended = mend(run, settings, "'glucose' at b .*that the model has learnt from")
    own = mended["topology"]["nodes"]["b"]["data"]
    assert own["scale"] == pytest.approx({"glucose": 18.016, "heat": 1 / 1.8})
    assert own["values"] == {"sex": {"F": "female", "M": "male"}}


def test_a_file_that_is_divided_by_site_has_no_line_to_suggest(run):
    header, *north = make_csv(0).splitlines()
    south = make_csv(1, glucose=ODD["glucose"]).splitlines()[1:]
    rows = [f"{header},site", *(f"{x},a" for x in north), *(f"{x},b" for x in south)]
    settings = study("\n".join(rows), train="a.csv", site="site", partition="by-column")
    settings["topology"]["nodes"] = {"a": {}, "b": {}}
    with pytest.raises(InputError, match=r"'glucose' at b .*write it alike in the file[^\n]*$"):
        run(settings)


def test_sites_that_agree_need_three_merges_of_their_tables(run, monkeypatch):
    merged, merge = [], SimTransport.merge
    monkeypatch.setattr(SimTransport, "merge", lambda *both: merged.append(both[1]) or merge(*both))
    run(study(make_csv(0), make_csv(1)))
    names = [type(x).__name__ for x in merged if re.search("table", type(x).__module__)]
    assert names == ["TableOutline", "TableContents", "Disagreements"]


def test_a_resumed_run_is_not_compared_afresh(run, tmp_path, monkeypatch):
    settings = study(make_csv(0), make_csv(1, **ODD))
    with monkeypatch.context() as without_comparison:
        without_comparison.setattr(comparison, "compare_contents", lambda *_: [])
        run(settings, out=tmp_path / "accepted")
    resumed = run(
        settings, out=tmp_path / "accepted", resume=True, overrides={"algorithm.rounds": 5}
    )
    assert resumed.summary["rounds"] == 5


def test_a_site_that_joins_later_is_compared_with_the_first_round(run):
    settings = study(make_csv(0), make_csv(1), make_csv(2, glucose=ODD["glucose"]))
    first = run(study(make_csv(0), make_csv(1)))
    settings["algorithm"]["rounds"] = 5
    with pytest.raises(InputError, match=r"'glucose' at c .*that the model has learnt from"):
        run(settings, out=first.path, resume=True)
