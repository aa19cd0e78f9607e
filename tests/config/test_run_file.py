import codecs
from pathlib import Path

import pytest

from dsbo import InputError
from dsbo_node.config.data import TableData
from dsbo_node.config.document import parse_assignment
from dsbo_node.planning.plan import Plan
from tests.support.builders import (
    ROOT,
    small,
)
from tests.support.processes import cli

CLEAN = """\
topology: {kind: ring, nodes: 3}
problem: {name: l2-tuning}
data: {name: synthetic}
algorithm:
  name: dsgda-gt
  rounds: 10
  alpha: 10
  eta_x: 1
  eta_y: 0.001
  eta_z: 0.01
"""


def read(tmp_path, content, **overrides):
    (tmp_path / "run.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Plan.read(tmp_path / "run.yaml", overrides)


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.001", "1e-3"),
        "---\nformat: 1\n" + CLEAN.rstrip(),
    ],
)
def test_files_as_people_save_them_read_like_the_clean_one(tmp_path, content):
    assert read(tmp_path, content).run == read(tmp_path, CLEAN).run


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "rounds:",
            "ronuds:",
            r"run.yaml, line 6: algorithm.ronuds: unknown key; did you mean 'rounds'",
        ),
        (
            "rounds: 10",
            "rounds: many",
            r"line 6: algorithm.rounds: expected a valid integer, got 'many'",
        ),
        ("rounds: 10", "rounds: true", "expected a number, got true"),
        ("rounds: 10", "rounds: 0", "greater than or equal to 1"),
        ("0.01", "0,01", "algorithm.eta_z: expected a valid number"),
        ("0.01", ".inf", "finite"),
        ("rounds: 10", "rounds: 10\n  rounds: 20", "line 7: .*'rounds' appears twice"),
        ("  rounds", "\trounds", "indent with spaces"),
        ("dsgda-gt", "dsgda_gt", "did you mean 'dsgda-gt'"),
        ("l2-tuning", "l2tuning", "did you mean 'l2-tuning'"),
        ("l2-tuning", "gone.py:Mine", r"run.yaml: problem.name: no file .*gone.py"),
        ("{kind: ring, nodes: 3}", "gone.yaml", r"line 1: topology: no file .*gone.yaml"),
        ("ring", "rign", "topology.kind: expected 'ring'"),
        ("problem: {name: l2-tuning}\n", "", "problem: missing"),
        ("data:", "format: 2\ndata:", "upgrade dsbo"),
        ("data:", "timeouts: {start: 30}\ndata:", "such as 30s"),
        ("{name: synthetic}", "[" * 50 + "]" * 50, "nested more than"),
        ("{name: synthetic}", "[" * 5000, "nest"),
        ("{name: synthetic}", "&a [*a]", "once aliases expand"),
        ("{name: synthetic}", "!!python/object/apply:os.getcwd []", "not valid YAML"),
        pytest.param("data:", "#" * 5_000_000, "larger than the limit", id="huge"),
        (CLEAN, "", "expected lines of"),
    ],
)
def test_mistakes_name_the_file_the_key_and_the_fix(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, CLEAN.replace(old, new))


def test_an_alias_bomb_is_refused(tmp_path):
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12)]
    with pytest.raises(InputError, match="once aliases expand"):
        read(tmp_path, "\n".join(["l0: &l0 [1]", *levels]))


def test_paths_start_at_the_file_that_names_them_and_set_at_the_shell(tmp_path):
    (folder := tmp_path / "sub").mkdir()
    (folder / "net.yaml").write_text("nodes:\n  no:\n  1: {}\nedges: [[no, 1]]\n")
    (tmp_path / "net.yaml").write_text("nodes: {here: {}}\nedges: []\nwieghts: lazy")
    content = CLEAN.replace("{kind: ring, nodes: 3}", "net.yaml")
    assert read(folder, content).graph.names == ("no", "1")
    with pytest.raises(InputError, match=r"net.yaml, line 3: wieghts"):
        read(folder, content, topology="net.yaml")


def test_set_reads_yaml_and_is_blamed_for_its_own_mistakes(tmp_path):
    overrides = dict(map(parse_assignment, ["algorithm.eta_x=1e-2", "algorithm.rounds=null"]))
    algorithm = read(tmp_path, CLEAN, **overrides).run.algorithm
    assert (algorithm.eta_x, algorithm.rounds) == (0.01, 1000)
    with pytest.raises(InputError, match=r"\(--set\): sed: unknown key; did you mean 'seed'"):
        read(tmp_path, CLEAN, sed=1)


def test_identity_ignores_length_and_place_but_not_mathematics(tmp_path):
    identity = read(tmp_path, CLEAN).identity()
    assert read(tmp_path, CLEAN, eval_every=7, **{"algorithm.rounds": 99}).identity() == identity
    for change in ({"seed": 1}, {"topology.weights": "lazy"}, {"data.rows": 5}):
        assert read(tmp_path, CLEAN, **change).identity() != identity


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_survive_the_trip_to_a_node(path):
    plan = Plan.read(path)
    assert Plan.from_json(plan.to_json()).run == plan.run


def test_the_command_exits_2_with_one_line(tmp_path):
    (tmp_path / "run.yaml").write_text(CLEAN.replace("alpha", "alpah"))
    done = cli("run", "run.yaml")
    assert (done.returncode, done.stdout) == (2, "")
    assert (
        done.stderr
        == "error: run.yaml, line 7: algorithm.alpah: unknown key; did you mean 'alpha'?\n"
    )


@pytest.mark.parametrize("value", ["!!bool maybe", "!!int x", "!!timestamp soon", "!!int ''"])
def test_a_tag_on_the_wrong_text_is_an_input_error(value):
    Path("run.yaml").write_text(f"guard: {value}")
    with pytest.raises(InputError, match="not valid YAML"):
        Plan.read("run.yaml")


@pytest.mark.parametrize(
    ("text", "has_advice"),
    [
        ("data:\n\tname: synthetic", True),
        ("data:\n  name: synthetic\n\trows: 9", True),
        ("data: {target: é, id: @id}", True),
        ("data: {name: synthetic", False),
    ],
)
def test_advice_on_tabs_and_signs_comes_only_where_one_is_the_cause(text, has_advice):
    Path("run.yaml").write_text(text, "utf-8")
    with pytest.raises(InputError, match="not valid YAML") as refusal:
        Plan.read("run.yaml")
    assert ("indent with spaces" in str(refusal.value)) == has_advice


def test_a_name_with_a_tilde_that_is_no_users_is_a_plain_name():
    Path("~graph.yaml").write_text("{kind: ring, nodes: 2}")
    plan = Plan.read(small(topology="~graph.yaml", init_from="~old/run"))
    assert (len(plan.graph), plan.run.init_from) == (2, Path.cwd() / "~old/run")


def test_a_runs_record_takes_no_overrides():
    Plan.read(small()).record(Path("run.json"))
    with pytest.raises(InputError, match="--set cannot change"):
        Plan.read("run.json", {"seed": 1})


@pytest.mark.parametrize("suffix", ["csv", "tsv", "libsvm", "parquet", "XLSX", "npz"])
def test_a_file_is_refused_in_place_of_the_trusted_column(suffix):
    with pytest.raises(ValueError, match="give a file of trusted rows as `val`"):
        TableData(name="table", trusted=f"checked.{suffix}")


def test_the_trusted_column_may_have_a_dot_in_its_name():
    assert TableData(name="table", trusted="has.images").trusted == "has.images"


@pytest.mark.parametrize("metric", ["disagreement", "x_disagreement", "consensus_error"])
def test_stop_knows_the_metrics_of_disagreement(tmp_path, metric):
    assert read(tmp_path, CLEAN, stop={"metric": metric, "target": 0.1}).run.stop.sign == -1
    with pytest.raises(InputError, match=f"did you mean '{metric}'"):
        read(tmp_path, CLEAN, stop={"metric": metric[:-1], "target": 0.1})
