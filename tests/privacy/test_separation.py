"""Privacy is decided in one place, and code that forgets it is refused."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from dsbo import RunError
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from launcher.sim.dry_run import set_up_all_agents
from tests.privacy.support import private
from tests.support.builders import ROOT, small, write

# These declare the settings, describe what is sent, and implement the guarantee.
MAY_ASK = {"config", "summaries", "privacy"}


def find_privacy_checks(source):
    """Return the lines that read a run's `privacy`, its feature, or a flag that stands for it."""
    lines = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case (
                ast.Attribute(attr="privacy" | "is_private")
                | ast.Attribute(value=ast.Name(id="Feature"), attr="PRIVACY")
                | ast.Name(id="is_private")
                | ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant("privacy"), *_])
            ):
                lines.append(node.lineno)
    return lines


@pytest.mark.parametrize(
    "source",
    ["if setup.run.privacy: pass", "Feature.PRIVACY in used", "getattr(run, 'privacy', None)"],
)
def test_the_search_finds_a_check(source):
    assert find_privacy_checks(source) == [1]


def test_no_other_code_of_a_node_asks_whether_the_run_is_private():
    package = ROOT / "dsbo_node"
    found = {
        str(path.relative_to(package)): find_privacy_checks(path.read_text())
        for path in package.rglob("*.py")
        if path.relative_to(package).parts[0] not in MAY_ASK
    }
    assert {"algorithms", "problems", "engine"} <= {Path(name).parts[0] for name in found}
    assert {name: lines for name, lines in found.items() if lines} == {}


def test_only_the_tables_ask_the_policy_whether_each_row_is_protected():
    """Reading and splitting infer less then, because one row must not change the others."""
    package = ROOT / "dsbo_node"
    asking = {
        path.relative_to(package).parts[:2]
        for path in package.rglob("*.py")
        if "protects_each_row" in path.read_text()
    }
    assert asking == {("data", "tables"), ("privacy", "setup")}


def test_an_exact_run_loads_none_of_the_private_mechanism():
    code = (
        "import sys, dsbo; dsbo.run(sys.argv[1], backend='sim', out='out', quiet=True); "
        "print(*sys.modules)"
    )
    file = write(Path(), small(rounds=1))
    loaded = subprocess.check_output([sys.executable, "-c", code, file], text=True).split()
    assert "dsbo_node.privacy.factory" in loaded
    assert not {"dp_accounting", "scipy", "dsbo_node.privacy.policy"}.intersection(loaded)


def test_the_private_oracle_refuses_every_way_to_the_rows_that_has_no_noise():
    plan = Plan.read(private(2))
    release = choose_release_policy(plan, ledger_path=None)
    setup = set_up_all_agents(plan, release, print)
    oracle = release.build_oracle(setup)
    x, y, batch = setup.start.x, setup.start.y, oracle.draw()
    assert (batch.train, batch.val) == ([], [])
    for name, arguments in {
        "features": (8,),
        "lower_gradient": (x, y, batch),
        "lower_gradients": (x, y, batch),
        "upper_gradients": (x, y, batch),
        "lower_matrices": (x, y, batch),
        "implicit_terms": (x, y, torch.zeros_like(y), batch),
    }.items():
        with pytest.raises(RunError, match=f"`{name}`, which PrivateOracle does not offer"):
            getattr(oracle, name)(*arguments)
