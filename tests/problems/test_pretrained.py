"""`model: hf:NAME`. The models are downloaded on first use."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from dsbo import InputError, evaluate
from dsbo_node.data.pretrained.loading import ModelSource
from dsbo_node.data.pretrained.preprocessing import Preprocessor
from dsbo_node.problems.models.lora import build_adapted_model, compute_scores
from launcher.commands.export import export_model
from tests.support.builders import ROOT, addressed, small

EXAMPLES = ROOT / "docs" / "examples"
TEXT = EXAMPLES / "text" / "run.yaml"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
NEW = ["I love this fantastic oven", "an awful, useless phone", ""]
FEW_STEPS = {
    "algorithm.rounds": 2,
    "algorithm.local_steps": 3,
    "algorithm.batch_size": 4,
    "eval_rows": 8,
}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"problem.params.model": None}, "text needs a pretrained network"),
        ({"data.text": None}, "it reads text or images"),
    ],
)
def test_text_and_a_pretrained_model_need_each_other(run, changes, message):
    with pytest.raises(InputError, match=message):
        run(TEXT, overrides=changes)
    with pytest.raises(InputError, match="only a model hf:NAME has adapters"):
        run(small(problem={"name": "l2-tuning", "params": {"model": "mlp", "lora": 2}}))


@pytest.mark.slow
def test_the_text_example_finds_wrong_labels_and_predicts_on_sentences(run):
    result = run(TEXT, "local")
    rows = [row for site in ("north", "south") for row in result.suspects(site).to_pylist()]
    assert (
        roc_auc_score(
            [row["id"].endswith("wrong") for row in rows],
            [row["probability_wrong"] for row in rows],
        )
        > 0.95
    )
    assert result.predict(NEW)["prediction"].to_pylist()[:2] == ["good", "bad"]
    assert result.predict(pd.DataFrame({"review": NEW})) == result.predict(NEW)
    assert result.predict(pd.Series(NEW)) == result.predict(NEW)
    assert (result.path / "result.safetensors").stat().st_size < 100_000
    (scored,) = evaluate(TEXT, result, backend="sim", out="scores", quiet=True).models
    unseen = "test" if "test_rows" in result.summary["metrics"] else "holdout"
    assert scored["metrics"]["test_accuracy"] == result.summary["metrics"][f"{unseen}_accuracy"]


@pytest.mark.slow
def test_adapters_are_all_that_is_stored_and_load_back_with_peft(run):
    import peft
    import transformers

    result = run(TEXT, overrides=FEW_STEPS | {"problem.params.lora": 4})
    assert all("lora_" in name or "classifier" in name for name in result.model)
    assert any(value.any() for name, value in result.model.items() if "lora_B" in name)
    assert max(path.stat().st_size for path in result.path.rglob("*.safetensors")) < 10**7
    export_model(result.path, Path("adapter"))
    base = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM, num_labels=1)
    tokens = transformers.AutoTokenizer.from_pretrained(MINILM)(
        NEW, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        for model in (peft.PeftModel.from_pretrained(base, "adapter"), result.module()):
            np.testing.assert_allclose(
                model(**tokens).logits[:, 0].sigmoid(), result.predict(NEW)["p_good"], atol=1e-5
            )


@pytest.mark.slow
@pytest.mark.parametrize("lora", [None, 2])
def test_sites_with_different_bases_are_refused(run, spawn, lora):
    import transformers

    model = transformers.AutoModel.from_pretrained(MINILM)
    for folder in ("north", "south"):
        model.save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(MINILM).save_pretrained(folder)
        model.encoder.layer[3].output.dense.bias.data[0] += 1e-3
    places = addressed(["north", "south"])["nodes"]
    options = [
        f"--set=topology.nodes.{n}.address={place['address']}" for n, place in places.items()
    ]
    options += [f"--set=problem.params.lora={lora or 'null'}"]
    nodes = [
        spawn("node", TEXT, "--name", n, f"--set=problem.params.model=hf:{n}", *options)
        for n in places
    ]
    for node in nodes:
        assert "the pretrained network's checksum is" in node.communicate()[1]
        assert node.returncode == 2

    result = run(
        TEXT,
        overrides=FEW_STEPS | {"problem.params.model": "hf:north", "problem.params.lora": lora},
    )
    model.save_pretrained("north")
    with pytest.raises(InputError, match="pretrained network has changed since the run"):
        result.predict(NEW)


@pytest.mark.slow
@pytest.mark.parametrize("lora", [None, 2])
def test_images_under_a_pretrained_network(run, lora):
    subprocess.run(
        [sys.executable, EXAMPLES / "images" / "draw.py", "12" if lora else "30"], check=True
    )
    overrides = {"problem.params": {"model": "hf:microsoft/resnet-18", "lora": lora}}
    overrides |= FEW_STEPS if lora else {"algorithm.rounds": 40}
    result = run(shutil.copy(EXAMPLES / "images" / "run.yaml", "."), overrides=overrides)
    found = result.predict(["south/line/0.png", "south/ellipse/0.png"])
    if lora:
        assert result.metrics[-1]["train_loss"] < result.metrics[0]["train_loss"]
        assert (result.path / "result.safetensors").stat().st_size < 2 * 10**6
        assert found.column_names == ["id", "prediction", "p_ellipse", "p_line", "p_rectangle"]
    else:
        assert found["prediction"].to_pylist() == ["line", "ellipse"]


@pytest.mark.slow
def test_the_language_example_turns_from_shuffled_words(run):
    short = {"algorithm.rounds": 4, "algorithm.local_steps": 2, "eval_rows": 4, "topology.nodes": 1}
    result = run(EXAMPLES / "language" / "run.yaml", overrides=short)
    clean, shuffled = result.x["logits"].softmax(0)
    assert shuffled < clean / 2
    assert result.metrics[-1]["test_text_loss"] < result.metrics[0]["test_text_loss"]
    assert (result.path / "result.safetensors").stat().st_size < 2 * 10**6


@pytest.mark.slow
def test_a_sentence_scores_the_same_in_any_batch():
    name, texts = "sentence-transformers/all-MiniLM-L6-v2", [*NEW, "so " * 30, "", "a b c d"]
    reader = Preprocessor(ModelSource.resolve(name), reads_text=True)
    model = build_adapted_model(name, 2, True, 2)
    alone = torch.cat([compute_scores(model, reader.prepare([text])) for text in texts])
    torch.testing.assert_close(compute_scores(model, reader.prepare(texts)), alone)
