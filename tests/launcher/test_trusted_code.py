"""Code that comes with a run directory runs only if its user has run it before, or trusts it."""

import json
import shutil
from pathlib import Path

import pytest

import dsbo
from dsbo import InputError
from launcher.cli.subcommands import app
from launcher.report.writer import write_reports
from tests.support.builders import NORTH, PROBLEMS, SITES, SOUTH, sites, write
from tests.support.processes import cli

NEW = SITES / "new.csv"
MODEL = """
import torch
from sizes import WIDTH

def build(features, outputs):
    return torch.nn.Sequential(torch.nn.Linear(features, WIDTH), torch.nn.Linear(WIDTH, outputs))
"""
# Many libraries try to import optional modules, which no reading of a user's file would show.
OPTIONAL_IMPORT = """
import contextlib, importlib
with contextlib.suppress(ImportError):
    importlib.import_module("an_optional_extra")
"""
LEAVES_A_TRACE = "\nopen('trace', 'a').close()\nprint('it has run')\n"


@pytest.fixture
def become_another_user(monkeypatch, tmp_path):
    """Start as a user who has run no code, and give a function that does so again."""

    def become(name="receiver"):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / name))
        Path("trace").unlink(missing_ok=True)

    become("sender")
    return become


def with_own_model(more=LEAVES_A_TRACE):
    Path("project").mkdir()
    Path("project/net.py").write_text(MODEL + more)
    Path("project/sizes.py").write_text("WIDTH = 3\n")
    problem = {"name": "l2-tuning", "params": {"model": "project/net.py:build"}}
    return sites([NORTH, SOUTH], rounds=2) | {"problem": problem}


def command(*arguments):
    """Run `dsbo` in this process, where its errors are raised."""
    app([*map(str, arguments)], standalone_mode=False)


def append(path, text=LEAVES_A_TRACE):
    with Path(path).open("a") as file:
        file.write(text)


def test_another_users_code_runs_only_once_it_is_trusted(run, become_another_user):
    expected = run(with_own_model(), out="out").predict(NEW)
    become_another_user()
    result = dsbo.Result("out")
    for use in (
        lambda: result.predict(NEW),
        lambda: result.predict(NEW, node="a"),
        result.module,
        result.coefficients,
        lambda: write_reports(Path("out"), alone=True),
    ):
        with pytest.raises(InputError, match=r"problem-source.py, .*sizes.py.*--trust-code"):
            use()
    assert result.model and result.summary and result.features
    assert not Path("trace").exists()

    assert dsbo.Result("out", trust_code=True).predict(NEW) == expected
    assert Path("trace").exists()
    assert dsbo.Result("out").predict(NEW) == expected


@pytest.mark.slow
def test_no_command_runs_a_received_directorys_code_without_the_flag(run, become_another_user):
    run(with_own_model(), "local", out="out")
    become_another_user()
    command("gather", "out", "--out", "gathered")
    command("report", "gathered")
    assert not Path("trace").exists()
    refused = cli("predict", "gathered", NEW)
    assert (refused.returncode, "--trust-code" in refused.stderr) == (2, True)
    assert not Path("trace").exists()
    for arguments in [
        ("predict", "gathered", NEW),
        ("export", "out"),
        ("report", "out", "--alone"),
    ]:
        become_another_user(arguments[0])
        with pytest.raises(InputError, match="--trust-code"):
            command(*arguments)
        assert not Path("trace").exists()
        command(*arguments, "--trust-code")
        assert Path("trace").exists()


def test_a_copy_that_was_tampered_with_is_not_the_code_that_has_run(run, become_another_user):
    run(with_own_model(more=""), out="out")
    append("out/problem-source.py")
    with pytest.raises(InputError, match="code that you have not run before"):
        dsbo.Result("out").predict(NEW)
    assert not Path("trace").exists()


def test_known_code_brings_no_other_file_of_a_received_folder_along(run, become_another_user):
    expected = run(with_own_model(more=OPTIONAL_IMPORT), out="out").predict(NEW)
    shutil.copytree("project", "out/code")
    append("out/code/an_optional_extra.py")
    settings = Path("out/run.json")
    settings.write_text(settings.read_text().replace("/project/", "/out/code/"))
    assert dsbo.Result("out").predict(NEW) == expected
    assert not Path("trace").exists()


def test_a_stored_algorithm_is_trusted_apart_from_the_problem(run, become_another_user):
    settings = with_own_model(more=OPTIONAL_IMPORT)
    run(settings, out="known")
    become_another_user("stranger")
    Path("theirs").mkdir()
    append(shutil.copy(PROBLEMS / "algorithms.py", "theirs"))
    append("theirs/an_optional_extra.py")
    run(settings | {"algorithm": {"name": "theirs/algorithms.py:Descent", "rounds": 2}}, out="out")

    become_another_user("sender")
    assert len(dsbo.Result("out").predict(NEW)) > 0
    with pytest.raises(InputError, match=r"have not run before: .*algorithms.py"):
        write_reports(Path("out"), alone=True)
    assert not Path("trace").exists()


def test_resuming_and_init_from_take_no_code_from_the_directory(run, become_another_user):
    settings = with_own_model()
    run(settings, out="out")
    without_the_model = settings | {"problem": {"name": "l2-tuning"}}
    assert run(without_the_model, out="out", resume=True).summary["status"] == "finished"
    become_another_user()
    with pytest.raises(InputError, match=r"problem.params.model .*net.py.*name it in the run file"):
        run(without_the_model, out="out", resume=True)
    with pytest.raises(InputError, match="init_from"):
        run(without_the_model | {"init_from": "out"})
    assert not Path("trace").exists()


def test_a_moved_run_predicts_only_with_the_imports_that_it_had(run, become_another_user):
    expected = run(with_own_model(more=""), out="out").predict(NEW)
    Path("project/net.py").write_text("raise SystemExit('edited since')")
    assert dsbo.Result("out").predict(NEW) == expected

    shutil.copy("project/sizes.py", "sizes.kept")
    append("project/sizes.py")
    with pytest.raises(InputError, match=r"have changed since the run.*put sizes.py back"):
        dsbo.Result("out").predict(NEW)
    assert not Path("trace").exists()

    shutil.rmtree("project")
    shutil.move("sizes.kept", "out/sizes.py")
    assert dsbo.Result("out").predict(NEW) == expected


def test_a_sites_check_lists_all_code_before_any_runs(become_another_user, capsys):
    settings = with_own_model()
    shutil.copy(PROBLEMS / "algorithms.py", "method.py")
    file = write(Path(), settings | {"algorithm": {"name": "method.py:Descent"}})
    command("check", file, "--name", "a")
    said = capsys.readouterr().out
    assert not Path("trace").exists()
    for part in ("net.py", "sizes.py", "method.py", "--trust-code", "training and"):
        assert part in said

    command("check", file, "--name", "a", "--trust-code")
    said = capsys.readouterr().out
    assert max(map(said.index, ("net.py", "sizes.py", "method.py"))) < said.index("it has run")


@pytest.mark.slow
def test_a_pretrained_models_folder_cannot_name_code(run):
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad"]
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained("bert")
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained("bert")
    rows = "pump,review,state\n" + "".join(f"{n},{words[-n % 2 - 2]},{n % 2}\n" for n in range(60))
    problem = {"name": "l2-tuning", "params": {"model": "hf:bert"}}
    expected = run(sites([rows], text="review") | {"problem": problem}, out="out").predict(["good"])

    def add_to(file, **keys):
        Path(file).write_text(json.dumps(json.loads(Path(file).read_text()) | keys))

    append("bert/own.py")
    classes = {"AutoConfig": "own.A", "AutoModel": "own.B", "AutoTokenizer": ["own.C", "own.C"]}
    add_to("bert/tokenizer_config.json", auto_map=classes)
    # This key can name a kernel on the Hub. If it were obeyed, an unknown name would be an error.
    add_to("bert/config.json", auto_map=classes, attn_implementation="unknown")
    assert dsbo.Result("out").predict(["good"]) == expected
    assert not Path("trace").exists()
