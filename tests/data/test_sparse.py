"""Sparse rows stay sparse, and give what the same rows give dense."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression

import dsbo
from dsbo import InputError
from dsbo_node.engine.state.tensor_files import read_tensors
from tests.support.builders import NORTH, SITES, SOUTH, sites
from tests.support.outputs import predictions, result_bytes, schema_of


def words(rows, features=3000, seed=0, classes=2):
    """Counts of words whose frequencies fall as in a language, and some tell the class."""
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=rows)
    drawn = (features ** random.random((rows, 20))).astype(int)
    drawn[:, :4] = drawn[:, :4] % 40 // classes * classes + labels[:, None]
    places = (
        np.repeat(np.arange(rows), 20),
        np.random.default_rng(9).permutation(features)[drawn.ravel() % features],
    )
    counts = sparse.csr_matrix((np.ones(drawn.size), places), (rows, features))
    counts.sum_duplicates()
    return counts, labels


def libsvm_sites(*tables, rounds=10, zero_based=False, **data):
    for name, (features, labels) in zip("abcd", tables, strict=False):
        dump_svmlight_file(features, labels, f"{name}.svm", zero_based=zero_based)
    return sites([None] * len(tables), ".svm", rounds, target="y", id=None, **data)


def test_sparse_rows_give_pooled_logistic_regression(run):
    features, labels = words(300, classes=3)
    settings = libsvm_sites(
        (features[:200], labels[:200]),
        (features[200:], labels[200:]),
        rounds=400,
        standardize=False,
        holdout_fraction=0,
    )
    dump_svmlight_file(*words(30, seed=2, classes=3), "val.svm", zero_based=False)
    for name in "ab":
        settings["topology"]["nodes"][name]["data"] = {"train": f"{name}.svm", "val": "val.svm"}
    width = features.shape[1]  # rare indices are hidden among all the others
    frozen = {"algorithm.eta_x": 0, "algorithm.batch_size": "full", "dtype": "float64"}
    result = run(
        settings, overrides=frozen | {"problem.params.log_l2": np.log(0.1 * 3 * width / 2).item()}
    )
    assert schema_of(result)["sparse"] == [0]
    pooled = LogisticRegression(C=1 / (0.1 * 300), tol=1e-10).fit(features, labels)
    columns = [int(name[1:]) - 1 for name in schema_of(result)["features"]]
    np.testing.assert_allclose(result.model["weight"], pooled.coef_[:, columns], atol=1e-4)
    new, _ = words(20, seed=1, classes=3)
    dump_svmlight_file(new, np.zeros(20), "new.svm", zero_based=False)
    found = [
        [float(row[f"p_{c}"]) for c in range(3)] for row in predictions(result.path, "new.svm")
    ]
    np.testing.assert_allclose(found, pooled.predict_proba(new), atol=1e-3)
    assert read_tensors(result.path / "result.safetensors", 3)[1]["format"] == 3


SECOND_ORDER = {"eta_x": 0.05, "eta_y": 0.05}


@pytest.mark.parametrize(
    ("problem", "params", "algorithm"),
    [
        ("l2-tuning", {"log_l2": -2}, {"name": "dsgda-local"}),
        ("l2-tuning", {"log_l2": -2}, {"name": "dsgda-fast", "batch_size": "full"}),
        ("l2-tuning", {"log_l2": -2}, {"name": "d-soba", **SECOND_ORDER}),
        ("l2-tuning", {"log_l2": -2}, {"name": "dsbo-jhip", **SECOND_ORDER}),
        ("l2-tuning", {"model": "mlp", "widths": [4]}, {"name": "dsgda-local"}),
        ("data-cleaning", {}, {"name": "dsgda-gt"}),
        ("label-correction", {"log_l2": -2}, {"name": "dsgda-fast"}),
        ("source-weighting", {"log_l2": -2}, {"name": "dsgda-fast"}),
        ("hyper-representation", {"widths": [4]}, {"name": "dsgda-fast"}),
    ],
)
def test_one_hot_columns_give_the_same_model_sparse_and_dense(run, problem, params, algorithm):
    def result(is_sparse):
        settings = sites([NORTH, SOUTH], sparse=is_sparse, test_fraction=0.1)
        settings |= {"problem": {"name": problem, "params": params}, "dtype": "float64"}
        return run(
            settings
            | {"algorithm": algorithm | {"rounds": 1 if "local" in algorithm["name"] else 5}}
        )

    dense, kept = result(False), result(True)
    assert ("sparse" in schema_of(dense), "sparse" in schema_of(kept)) == (False, True)
    torch.testing.assert_close(kept.model, dense.model, rtol=0, atol=1e-7)
    torch.testing.assert_close(kept.x, dense.x, rtol=0, atol=1e-5)
    for name in ("train_loss", "val_loss", "holdout_loss", "test_accuracy"):
        assert kept.metrics[-1][name] == pytest.approx(dense.metrics[-1][name], abs=1e-6)
    ours, theirs = (predictions(each.path, SITES / "new.csv") for each in (kept, dense))
    assert [float(r["p_worn"]) for r in ours] == pytest.approx(
        [float(r["p_worn"]) for r in theirs], abs=1e-6
    )


def test_many_levels_become_sparse_by_themselves(run):
    content = "shop,y\n" + "".join(f"s{i % 600},{i % 600 % 2}\n" for i in range(6000))
    settings = sites([content], rounds=300, target="y", id=None, max_levels=600)
    result = run(settings)
    assert schema_of(result)["sparse"] == [0]
    assert result.metrics[-1]["holdout_accuracy"] > 0.99


@pytest.mark.slow
def test_a_sparse_run_on_real_nodes_learns_resumes_and_starts_another(run):
    settings = libsvm_sites(words(300), words(300, seed=1), words(100, seed=2))
    settings["algorithm"] = {"name": "dsgda-local", "rounds": 10}
    real, simulated = run(settings, "local"), run(settings)
    assert real.metrics[-1]["holdout_accuracy"] > 0.85
    assert schema_of(real)["schema"] == schema_of(simulated)["schema"]
    longer = {"algorithm.rounds": 12}
    assert run(settings, out=simulated.path, resume=True, overrides=longer).summary["rounds"] == 12
    heir = run(libsvm_sites(words(300), words(300, seed=5)) | {"init_from": str(real.path)})
    assert heir.metrics[0]["val_accuracy"] > 0.85
    with pytest.raises(InputError, match="the data of b has changed"):
        run(
            libsvm_sites(words(300), words(300, seed=5), words(100, seed=2))
            | {"algorithm": settings["algorithm"]},
            out=simulated.path,
            resume=True,
            overrides={"algorithm.rounds": 14},
        )


@pytest.mark.parametrize("features", [6, 3000])
def test_a_site_that_counts_from_zero_is_refused_until_the_run_file_says_so(run, features):
    def table(seed):
        counts, labels = words(200, features, seed)
        return sparse.hstack([np.ones((200, 1)), counts[:, 1:]], "csr"), labels

    clean = run(libsvm_sites(table(0), table(1)))
    dump_svmlight_file(*table(1), "b.svm", zero_based=True)
    settings = sites([None, None], ".svm", target="y", id=None)
    with pytest.raises(
        InputError, match=r"(?s)of b has the index 0.*first_index: 0.*first_index: 1"
    ):
        run(settings)
    stated = run(
        settings, overrides={"topology.nodes.b.data": {"train": "b.svm", "first_index": 0}}
    )
    assert result_bytes(stated.path) == result_bytes(clean.path)
    with pytest.raises(InputError, match="--set first_index=0"):
        predictions(clean.path, "b.svm")
    expected = predictions(clean.path, "b.svm", first_index=0)

    from_zero = run(libsvm_sites(table(0), table(1), zero_based=True))
    assert predictions(from_zero.path, "b.svm") == expected
    assert predictions(from_zero.path, "b.svm", first_index=0) == expected
    dump_svmlight_file(*table(1), "b.svm", zero_based=False)
    with pytest.raises(InputError, match="--set first_index=1"):
        predictions(from_zero.path, "b.svm")
    assert predictions(from_zero.path, "b.svm", first_index=1) == expected


def test_a_site_may_just_lack_the_first_word(run):
    first, second = words(200), words(200, seed=1)
    tables = [
        (sparse.hstack([np.eye(200, 1) * has, x], "csr"), y)
        for has, (x, y) in ((1, first), (0, second))
    ]
    from_zero, from_one = (run(libsvm_sites(*tables, zero_based=based)) for based in (True, False))
    torch.testing.assert_close(from_zero.model, from_one.model, rtol=0, atol=0)


def test_libsvm_files_as_tools_write_them(run):
    clean = "".join(f"{i % 2} 1:{i} 3:{i % 5}\n" for i in range(40))
    ranked = "# a note\n" + "".join(
        f"{i % 2} qid:{i // 4} 3:{i % 5} 1:{i} # doc\r\n" for i in range(40)
    )
    first, second = (run(sites([text], ".svm", target="y", id=None)) for text in (clean, ranked))
    assert result_bytes(first.path) == result_bytes(second.path)
    for line, message in [
        ("0,1 1:1", "row 41: several labels"),
        ("1 1:1 1:2", "row 41: the index 1 appears twice"),
        ("1 1:1:2", "row 41: expected a label, then index:value"),
        ("1 2:inf", "row 41: the index 2 has a value that is too large"),
    ]:
        with pytest.raises(InputError, match=message):
            run(sites([clean + line], ".svm", target="y", id=None))


class BagOfWords(dsbo.Problem):
    def __init__(self, layout):
        self.layout = layout

    def load(self, agent):
        def split(seed):
            counts, labels = words(100, 600, seed)
            features = torch.tensor(counts.toarray())
            if self.layout != "strided":
                features = features.to_sparse(layout=getattr(torch, self.layout))
            return features, torch.tensor(labels)

        return dsbo.Data(split(agent.index), split(agent.index + 5), split(9))

    def init(self, data):
        return {"log_l2": torch.tensor(-3.0)}, torch.nn.Linear(data.train[0].shape[1], 2)

    def predict(self, x, y, features):
        assert features.is_sparse == (self.layout != "strided")
        return y(features)

    def upper(self, x, y, batch):
        return torch.nn.functional.cross_entropy(self.predict(x, y, batch[0]), batch[1])

    def lower(self, x, y, batch):
        return self.upper(x, y, batch) + x["log_l2"].exp() * y.weight.square().sum()


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
@pytest.mark.parametrize("layout", ["sparse_coo", "sparse_csr"])
def test_sparse_tensors_from_load_stay_sparse(run, layout):
    def result(layout):
        return run({
            "topology": {"kind": "ring", "nodes": 3},
            "problem": {"name": BagOfWords, "params": {"layout": layout}},
            "algorithm": {"name": "dsgda-fast", "rounds": 8, "batch_size": 16},
            "dtype": "float64",
        })  # fmt: skip

    kept, dense = result(layout), result("strided")
    torch.testing.assert_close(kept.model, dense.model, rtol=0, atol=1e-8)
    dump_svmlight_file(*words(100, 600, 9), "new.svm", zero_based=False)
    guessed = np.array(
        [int(row["prediction"]) for row in predictions(kept.path, "new.svm", first_index=1)]
    )
    assert (guessed == words(100, 600, 9)[1]).mean() == pytest.approx(
        kept.summary["metrics"]["test_accuracy"]
    )


@pytest.mark.parametrize("given", ["auto", True])
def test_a_users_problem_gets_a_table_dense_unless_it_asks(run, given):
    layout = "strided" if given == "auto" else "sparse_coo"
    settings = libsvm_sites(words(200), words(200, seed=1), sparse=given)
    result = run(settings | {"problem": {"name": BagOfWords, "params": {"layout": layout}}})
    assert result.metrics[-1]["holdout_loss"] < result.metrics[0]["holdout_loss"]


def test_a_wild_value_among_sparse_rows_is_named(run, capsys):
    settings = libsvm_sites(words(200))
    dump_svmlight_file(*words(200, seed=1), "val.svm", zero_based=False)
    first, rest = Path("val.svm").read_text().split("\n", 1)
    Path("val.svm").write_text(f"{first.rsplit(':', 1)[0]}:9999\n{rest}")
    run(settings, overrides={"topology.nodes.a.data": {"train": "a.svm", "val": "val.svm"}})
    assert "val.svm, row 1, column 'x" in capsys.readouterr().err
