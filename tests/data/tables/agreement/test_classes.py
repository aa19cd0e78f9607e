"""One class in two spellings is never taken for two in silence."""

import re
from pathlib import Path

import pytest

from dsbo import InputError
from tests.support.builders import NORTH, SOUTH, sites
from tests.support.outputs import result_bytes, schema_of
from tests.support.proxy import Proxy


def labelled(*labels, first=0):
    return "a,y\n" + "".join(f"{first + i},{labels[i % len(labels)]}\n" for i in range(200))


def settings(*contents, **data):
    return sites(contents, target="y", id=None, **data)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (("no", "yes"), ("neg", "pos")),
        (("0", "1"), ("-1", "1")),
        (("healthy", "sick"), ("0", "1")),
        (("<=50K", ">50K"), ("<=50K.", ">50K.")),
        (("not ill", "ill"), ("not_ill", "ill")),
    ],
)
def test_two_spellings_are_refused_with_both_sides_shown(run, ours, theirs):
    with pytest.raises(InputError, match="rename them under labels") as refusal:
        run(settings(labelled(*ours), labelled(*theirs)))
    assert all(repr(label) in str(refusal.value) for label in (*ours, *theirs))
    renamed = run(
        settings(labelled(*ours), labelled(*theirs), labels=dict(zip(theirs, ours, strict=True)))
    )
    assert result_bytes(renamed.path) == result_bytes(
        run(settings(labelled(*ours), labelled(*ours))).path
    )


@pytest.mark.parametrize("theirs", [("0", "1"), ("FALSE", "TRUE"), ("N", "Y")])
def test_other_words_for_no_and_yes_give_the_clean_result(run, theirs):
    clean = run(settings(labelled("no", "yes"), labelled("no", "yes")))
    mixed = run(settings(labelled("no", "yes"), labelled(*theirs)))
    assert result_bytes(mixed.path) == result_bytes(clean.path)


def test_classes_that_share_nothing_are_refused_until_confirmed(run):
    contents = labelled("cat", "dog"), labelled("bird", "fish")
    refusal = r"""'y' at b has 'bird', 'fish', and none of .*'cat', 'dog'.*labels: \{"bird": """
    with pytest.raises(InputError, match=refusal):
        run(settings(*contents))
    assert len(schema_of(run(settings(*contents, differs=["y"])))["classes"]) == 4


def test_real_nodes_refuse_two_spellings_too(run):
    with pytest.raises(InputError, match="a has 'no', 'yes', and b has 'neg', 'pos'"):
        run(settings(labelled("no", "yes"), labelled("neg", "pos")), "local")


@pytest.mark.parametrize(
    ("ours", "theirs", "warns"),
    [
        (("cat", "dog"), ("dog", "fish"), True),
        ((0, 1), (2, 3), True),
        ((0, 1), (1, 2), True),
        ((-1, 0, 1), (-1, 1), False),
        (("A", "A+", "A-"), ("A",), False),
        (("no",), ("yes",), False),
    ],
)
def test_sites_may_hold_different_classes(run, capsys, ours, theirs, warns):
    result = run(settings(labelled(*ours), labelled(*theirs)))
    assert set(schema_of(result)["classes"]) == set(map(str, {*ours, *theirs}))
    assert ("the sites' classes differ" in capsys.readouterr().err) == warns


def test_declared_classes_are_believed(run):
    classes = ["no", "yes", "0", "1"]
    result = run(settings(labelled("no", "yes"), labelled(0, 1), levels={"y": classes}))
    assert schema_of(result)["classes"] == classes


def test_a_class_of_test_rows_alone_is_refused(run):
    Path("test.csv").write_text(labelled("cat", "dog", "Katze", first=200))
    with pytest.raises(InputError, match=r"has 'Katze' only in test rows.*labels"):
        run(
            settings(labelled("cat", "dog")),
            overrides={"topology.nodes.a.data": {"train": "a.csv", "test": "test.csv"}},
        )


def test_a_rare_misspelling_gets_a_warning(run, capsys):
    common = "".join(labelled("worn", "sound").splitlines(True)[1:])
    run(settings(labelled("worn", "sound") + common * 8 + "7,suond\n" * 10))
    warning = r"the class 'suond' has only \d+ of the rows; if it is meant to be 'sound'"
    assert re.search(warning, capsys.readouterr().err)


@pytest.mark.parametrize(
    ("label", "fix"), [("suond", r"labels:\s+suond: sound"), ("new", r"y: \[new, sound, worn\]")]
)
def test_a_class_that_is_too_rare_to_be_sent_is_refused_with_its_fix(run, label, fix):
    content = labelled("worn", "sound") + f"7,{label}\n"
    with pytest.raises(InputError, match=f"(?s)has '{label}' in fewer than 10 rows.*{fix}"):
        run(settings(content))
    declared = run(settings(content, levels={"y": ["sound", "worn", label]}))
    assert schema_of(declared)["classes"] == ["sound", "worn", label]


def test_a_nodes_own_labels_come_first(run):
    overrides = {"topology.nodes.b.data": {"train": "b.csv", "labels": {0: "yes"}}}
    own = run(
        settings(labelled(0, 2), labelled(3, 0), labels={0: "no", 2: "yes", 3: "no"}),
        overrides=overrides,
    )
    assert result_bytes(own.path) == result_bytes(run(settings(*[labelled("no", "yes")] * 2)).path)


@pytest.mark.slow
def test_a_joining_sites_new_level_counts_as_empty_and_stays_there(run, capsys):
    earlier = run(sites([NORTH, SOUTH]))
    start = {"init_from": str(earlier.path)}
    emptied = run(sites([NORTH, SOUTH, SOUTH.replace("lip", "", 3)]) | start, "local")
    with Proxy() as proxy:
        proxy.record = True
        joined = sites([NORTH, SOUTH, SOUTH.replace("lip", "ceramic", 3)]) | start
        joined["topology"]["nodes"]["c"] |= proxy.node
        assert result_bytes(run(joined, "local").path) == result_bytes(emptied.path)
    assert b"vibration" in (traffic := b"".join(proxy.streams))
    assert b"ceramic" not in traffic
    assert (
        "column 'seal': a value that training never saw, taken as empty (3 in all)"
        in capsys.readouterr().err
    )
    with pytest.raises(InputError, match="has the classes 'broken'"):
        run(sites([NORTH, SOUTH.replace("worn", "broken")]) | start)
    with pytest.raises(InputError, match="columns differ in years, age"):
        run(sites([NORTH.replace("age", "years", 1)]) | start)
