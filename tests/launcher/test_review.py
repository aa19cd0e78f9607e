"""`dsbo check` tells a site, a hub or an operator what a run file would do."""

import re
import shutil
from pathlib import Path

import pytest

from dsbo import InputError, RunError
from dsbo_node.planning.plan import Plan
from launcher.commands.check import check_run
from launcher.commands.check_review import compute_fingerprint
from launcher.commands.check_site_readiness import check_site
from tests.masking.support import secure_sites
from tests.support.builders import through_hubs, write

MODEL = "import pathlib\npathlib.Path('has-run').touch()\ndef build(features, outputs): ...\n"


@pytest.fixture
def study():
    settings = secure_sites()
    for name, node in through_hubs("abc")["nodes"].items():
        settings["topology"]["nodes"].setdefault(name, {}).update(node)
    return settings


def said(capsys):
    return " ".join(capsys.readouterr().out.split())


def test_a_site_is_told_what_would_happen_although_nobody_else_is_up(study, capsys):
    for name in "bc":
        Path(f"{name}.csv").unlink()
    check_site(Plan.read(study), "a")
    text, address = said(capsys), study["topology"]["nodes"]["hub"]["address"]
    for words in (
        "A model of 'state', at 3 sites. Its kind is linear",
        "code Only dsbo's own",
        f"dials the hub hub at {address} Its links to b, c pass through hub",
        "accepts No connection from another machine",
        "sums and model are masked",
        f"waiting edge to hub: {address} refuses",
        "age, dose, ward, state",
        "ward: east, west",
    ):
        assert words in text
    assert re.search(r"fingerprint ([0-9a-f]{4}-){7}[0-9a-f]{4}", text)


def test_a_hub_and_an_operator_need_no_table_and_run_no_code(study, capsys):
    for name in "abc":
        Path(f"{name}.csv").unlink()
    Path("model.py").write_text(MODEL)
    study["topology"]["nodes"]["c"]["data"] = {"train": {"file": "c.csv", "delimiter": ";"}}
    plan = Plan.read(study, {"problem.params.model": "model.py:build"})
    check_site(plan, "hub")
    assert "from a, b, c and the operator" in (at_hub := said(capsys))
    check_run(plan)
    assert "the files of a, b, c are not here" in (whole := said(capsys))
    assert "model.py:build" in whole and not Path("has-run").exists()
    assert compute_fingerprint(plan) in at_hub and compute_fingerprint(plan) in whole


def test_a_missing_file_is_still_an_error_for_its_site_and_for_a_run_on_one_machine(study):
    alone = secure_sites()
    Path("a.csv").unlink()
    with pytest.raises(InputError, match="a is not ready: data"):
        check_site(Plan.read(study), "a")
    with pytest.raises(InputError, match=r"a\.csv"):
        check_run(Plan.read(alone))


def test_the_fingerprint_follows_all_that_sites_must_share_and_nothing_else(study, tmp_path):
    Path("model.py").write_text(MODEL)
    study["problem"]["params"]["model"] = "model.py:build"
    file = write(tmp_path, study)

    def fingerprint(changes, file=file):
        return compute_fingerprint(Plan.read(file, changes))

    Path("elsewhere").mkdir()
    copy = Path(shutil.copy(file, "elsewhere"))
    shutil.copy("model.py", "elsewhere")
    own = {"topology.nodes.a.data": "moved.csv", "topology.nodes.a.proxy": "environment"}
    assert fingerprint({}) == fingerprint(own) == fingerprint({}, copy)
    Path("elsewhere/model.py").write_text(MODEL + "import socket\n")
    changes = [
        {},
        {"secure_aggregation": False},
        {"algorithm.rounds": 9},
        {"data.ignore": ["ward"]},
        {"privacy.epsilon": 1},
        {"tls.path": "certs"},
    ]
    assert len({*map(fingerprint, changes), fingerprint({}, copy)}) == len(changes) + 1


def test_a_proxy_that_refuses_blocks_but_a_hub_that_is_not_up_does_not(study, http_proxy, capsys):
    plan = Plan.read(study, {"topology.nodes.a.proxy": http_proxy.url})
    check_site(plan, "a")
    assert "waiting edge to hub: the proxy cannot reach" in said(capsys)
    http_proxy.is_forbidding = True
    with pytest.raises(RunError, match="not ready: edge to hub"):
        check_site(plan, "a")
    assert "403 Forbidden" in said(capsys)


@pytest.mark.parametrize(
    ("sizes", "words"), [((99,) * 2, "Nothing is masked"), ((99,) * 3, "also see its model")]
)
def test_it_says_what_is_not_masked(sizes, words, capsys):
    check_site(Plan.read(secure_sites(sizes, secure_aggregation=False)), "a")
    assert words in said(capsys)
