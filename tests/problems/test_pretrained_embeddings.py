"""Each kind of pretrained model gives the right embeddings, or is refused by its name."""

import json
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import dsbo
from dsbo import InputError
from dsbo_node.common.errors import SettingError
from dsbo_node.config.data import TableData
from dsbo_node.data.pretrained.encoder import PretrainedEncoder
from dsbo_node.data.pretrained.loading import ModelSource
from dsbo_node.problems.models.lora import build_adapted_model, compute_scores
from tests.support.builders import sites

pytestmark = pytest.mark.slow

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "Good", "very"]
TEXTS = ["good", "very very bad Good", "", "very good " * 400]
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
TEXT_SIZES = SIZES | {"vocab_size": len(WORDS), "max_position_embeddings": 24}
IMAGE_SIZES = SIZES | {"image_size": 16, "patch_size": 4}


@pytest.fixture
def transformers():
    import transformers

    torch.manual_seed(0)
    return transformers


@pytest.fixture
def save(transformers):
    def save(network, folder="net", lower_case=True):
        vocabulary = {word: number for number, word in enumerate(WORDS)}
        transformers.BertTokenizer(vocabulary, do_lower_case=lower_case).save_pretrained(folder)
        network.save_pretrained(folder)
        return folder

    return save


@pytest.fixture
def bert(transformers, save):
    return save(transformers.BertModel(transformers.BertConfig(**TEXT_SIZES)))


def load(reference, embeds=True, **settings):
    settings = settings if "image" in settings else {"text": "review"} | settings
    return PretrainedEncoder(reference, TableData(name="table", **settings), "cpu", embeds=embeds)


def remove_weights(folder, part):
    file = f"{folder}/model.safetensors"
    kept = {name: value for name, value in load_file(file).items() if part not in name}
    save_file(kept, file, metadata={"format": "pt"})


def reviews(model, **data):
    rows = "".join(f"{n},{'very ' * (n % 5)}{WORDS[5 + n % 2]},{n % 2}\n" for n in range(60))
    settings = sites([f"pump,review,state\n{rows}"], text="review", **data)
    return settings | {"problem": {"name": "l2-tuning", "params": {"model": f"hf:{model}"}}}


def with_sentence_settings(bert, folder="sentences"):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    layers = [
        modules.Transformer(bert, max_seq_length=12),
        modules.Pooling(8, pooling_mode="cls"),
        modules.Dense(8, 8),
        modules.Normalize(),
    ]
    model = SentenceTransformer(modules=layers, prompts={"a": "very "}, default_prompt_name="a")
    model.save(folder, create_model_card=False)
    return folder


@pytest.mark.parametrize(("name", "prompt"), [(MINILM, None), ("intfloat/e5-small-v2", "query: ")])
def test_embeddings_are_those_of_sentence_transformers(name, prompt):
    from sentence_transformers import SentenceTransformer

    texts = [*TEXTS, *(f"The oven cost {n} Euros." for n in range(40))]
    expected = SentenceTransformer(name).encode([(prompt or "") + text for text in texts])
    found = load(name, prompt=prompt).embed(texts)
    torch.testing.assert_close(found, torch.from_numpy(expected), rtol=0, atol=1e-5)


def test_a_models_own_pooling_layers_limit_and_prompt_hold(bert):
    from sentence_transformers import SentenceTransformer

    folder = with_sentence_settings(bert)
    expected = torch.from_numpy(SentenceTransformer(folder).encode(TEXTS))
    torch.testing.assert_close(load(folder).embed(TEXTS), expected, rtol=0, atol=1e-5)
    means = load(folder, pooling="mean")
    torch.testing.assert_close(means.embed(TEXTS[:3]), load(bert).embed(TEXTS[:3]))
    assert load(folder).checksum != means.checksum == load(bert).checksum


def test_sentence_settings_name_no_code_and_no_pickle(bert):
    folder = Path(with_sentence_settings(bert))
    (weights,) = folder.glob("*Dense/model.safetensors")
    torch.save(load_file(weights), weights.with_name("pytorch_model.bin"))
    content = weights.read_bytes()
    weights.unlink()
    with pytest.raises(SettingError, match="only pickled weights"):
        load(str(folder))

    weights.write_bytes(content)
    (folder / "own.py").write_text("open('trace', 'w')\nclass Own: ...")
    layers = json.loads((folder / "modules.json").read_text())
    layers[1]["type"] = "own.Own"
    (folder / "modules.json").write_text(json.dumps(layers))
    with pytest.raises(SettingError, match=r"cannot load hf:sentences.*own\.Own"):
        load(str(folder))
    assert not Path("trace").exists()


@pytest.mark.parametrize("has_settings", [False, True])
def test_only_weights_that_no_embedding_needs_may_be_missing(run, bert, has_settings):
    folder = with_sentence_settings(bert) if has_settings else bert
    expected = load(folder).embed(TEXTS)
    remove_weights(folder, "pooler")
    torch.testing.assert_close(load(folder).embed(TEXTS), expected)
    remove_weights(folder, "attention.self.query")
    with pytest.raises(InputError, match=rf"{folder} lacks weights .*attention\.self\.query"):
        run(reviews(folder))


def test_weights_that_are_only_pickled_are_refused(bert):
    file = Path(bert, "model.safetensors")
    torch.save(load_file(file), file.with_name("pytorch_model.bin"))
    file.unlink()
    with pytest.raises(SettingError, match=r"cannot load hf:net.*safetensors"):
        load(bert)


def build_text_network(transformers, kind):
    if kind == "T5Encoder":
        sizes = {"d_model": 8, "d_ff": 8, "d_kv": 4, "num_heads": 2, "num_layers": 1}
        return transformers.T5EncoderModel(transformers.T5Config(vocab_size=len(WORDS), **sizes))
    config = getattr(transformers, f"{kind}Config")
    if kind in ("CLIP", "Siglip"):
        ends = {"eos_token_id": WORDS.index("[SEP]")}
        config = config(text_config=TEXT_SIZES | ends, vision_config=IMAGE_SIZES)
    else:
        config = config(**TEXT_SIZES)
    return getattr(transformers, f"{kind}Model")(config)


@pytest.mark.parametrize("kind", ["Bert", "Roberta", "T5Encoder", "CLIP", "Siglip"])
def test_a_text_of_any_length_gets_one_embedding_in_any_batch(transformers, save, kind):
    encoder = load(save(build_text_network(transformers, kind)))
    together = encoder.embed(TEXTS)
    alone = torch.cat([encoder.embed([text]) for text in TEXTS])
    torch.testing.assert_close(together, alone, rtol=0, atol=1e-5)
    assert torch.pdist(together).min() > 1e-4


@pytest.mark.parametrize("kind", ["ViTMAE", "CLIP", "Siglip"])
def test_an_image_gets_the_same_embedding_each_time(transformers, kind):
    if kind == "ViTMAE":
        network = transformers.ViTMAEModel(transformers.ViTMAEConfig(**IMAGE_SIZES))
    else:
        network = build_text_network(transformers, kind)
    network.save_pretrained("net")
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
    Path("net/preprocessor_config.json").write_text(json.dumps(processor))
    Image.linear_gradient("L").save("line.png")
    Image.radial_gradient("L").save("ring.png")
    first, second = (load("net", image="file").embed(["line.png", "ring.png"]) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=1e-5)
    assert torch.pdist(first) > 1e-3


def test_a_network_for_other_inputs_is_refused(transformers, save):
    folder = save(transformers.ViTModel(transformers.ViTConfig(**IMAGE_SIZES)))
    with pytest.raises(SettingError, match="hf:net cannot embed texts"):
        load(folder)


def test_adapters_take_a_decoder_with_several_end_tokens(transformers, save):
    config = transformers.LlamaConfig(**TEXT_SIZES, eos_token_id=[4, 1], pad_token_id=None)
    folder = save(transformers.LlamaModel(config))
    model, tokens = build_adapted_model(folder, 2, True, 3), load(folder, embeds=False).preprocessor
    alone = torch.cat([compute_scores(model, tokens.prepare([text])) for text in TEXTS])
    torch.testing.assert_close(compute_scores(model, tokens.prepare(TEXTS)), alone)


def test_a_tokenizer_that_stops_lower_casing_is_noticed(run, transformers, save):
    network = transformers.BertModel(transformers.BertConfig(**TEXT_SIZES))
    out = run(reviews(save(network))).path
    save(network, lower_case=False)
    with pytest.raises(InputError, match="pretrained network has changed"):
        dsbo.Result(out).predict(["Good"])


def test_a_result_records_the_commit_and_a_run_can_pin_it(run, monkeypatch):
    commit = ModelSource.resolve(MINILM).commit
    assert len(commit) == 40
    result = run(reviews(MINILM))
    asked, resolve = [], ModelSource.resolve
    monkeypatch.setattr(ModelSource, "resolve", lambda name: asked.append(name) or resolve(name))
    expected = result.predict(TEXTS)
    assert asked == [f"{MINILM}@{commit}"]
    assert run(reviews(f"{MINILM}@{commit}")).predict(TEXTS) == expected


def test_a_restart_embeds_only_if_the_rows_or_the_network_have_changed(run, bert, monkeypatch):
    calls, embed = [], PretrainedEncoder.embed
    monkeypatch.setattr(PretrainedEncoder, "embed", lambda *a: calls.append(1) or embed(*a))

    def resume(rounds):
        run(settings, out="out", resume=True, overrides={"algorithm.rounds": rounds})

    settings = reviews(bert)
    resume(2)
    resume(3)
    assert len(calls) == 1
    (cache,) = Path("out").rglob("embeddings-*")
    assert (cache.parent.name, cache.stat().st_mode & 0o077) == ("private", 0)
    cache.write_bytes(cache.read_bytes()[:100])
    resume(4)
    assert len(calls) == 2
    Path("a.csv").write_text(Path("a.csv").read_text().replace("very good", "bad good"))
    with pytest.raises(InputError, match="changed"):
        resume(5)
    assert len(calls) == 3


def test_a_model_that_was_stored_with_mean_pooling_keeps_it(run, bert):
    result = run(reviews(with_sentence_settings(bert), pooling="mean"), out="out")
    expected = result.predict(TEXTS)
    record = json.loads(Path("out/run.json").read_text())
    del record["run"]["data"]["pooling"], record["identity"]["data.pooling"]
    Path("out/run.json").write_text(json.dumps(record | {"format": 1}))
    assert dsbo.Result("out").predict(TEXTS) == expected
    with pytest.raises(InputError, match="another pretrained network"):
        run(reviews("sentences") | {"init_from": "out"})


@pytest.mark.parametrize("params", [{}, {"lora": 2}], ids=["frozen", "adapters"])
def test_a_network_in_bf16_learns_as_in_full_precision(run, bert, params):
    settings = reviews(bert) | {"algorithm": {"name": "dsgda-local", "rounds": 8, "batch_size": 8}}
    settings["problem"]["params"] |= params
    full, mixed = (run(settings | {"mixed_precision": kind}) for kind in (None, "bf16"))
    losses = [result.metrics[-1]["train_loss"] for result in (full, mixed)]
    assert losses[1] != losses[0] and losses[1] == pytest.approx(losses[0], abs=0.05)
    assert {values.dtype for values in mixed.model.values()} == {torch.float32}
    chances = [result.predict(TEXTS[:2])["p_1"].to_pylist() for result in (full, mixed)]
    assert chances[1] == pytest.approx(chances[0], abs=0.1)
