import codecs
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from dsbo import InputError
from dsbo_node.data.tables.readers import limits
from tests.support.builders import (
    NORTH,
    SITES,
    SOUTH,
    sites,
)
from tests.support.outputs import (
    predictions,
    result_bytes,
    schema_of,
)
from tests.support.proxy import Proxy


def with_header(text, change):
    header, body = text.split("\n", 1)
    return f"{change(header)}\n{body}"


EUROPEAN = SOUTH.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    ("content", "dialect"),
    [
        (codecs.BOM_UTF8 + SOUTH.replace("\n", "\r\n").encode(), {}),
        (with_header(SOUTH, lambda header: header.upper().replace(",", " , ")), {}),
        (SOUTH.replace("\nworn", "\n\n,,,,,,\n  \nworn").replace("lip", " lip "), {}),
        (SOUTH.replace("\n", ",\n").replace(",,", ",N/A,"), {}),
        (EUROPEAN, {"delimiter": ";", "decimal": ","}),
        (SOUTH.replace(",", "\t").encode("utf-16"), {"delimiter": "tab", "encoding": "utf-16"}),
        ("Pumps, south\n\n" + SOUTH, {"skip_rows": 2}),
    ],
    ids=["bom-crlf", "headers", "empty-rows", "padding", "european", "unicode-text", "title"],
)
def test_files_as_people_save_them_give_the_clean_result(run, content, dialect):
    clean = result_bytes(run(sites([NORTH, SOUTH])).path)
    overrides = {"topology.nodes.b.data": {"train": "b.csv", **dialect}}
    assert result_bytes(run(sites([NORTH, content]), overrides=overrides).path) == clean


def spoilt(row, column, value):
    rows = [line.split(",") for line in SOUTH.splitlines()]
    rows[row - 1][rows[0].index(column)] = value
    return "\n".join(map(",".join, rows)) + "\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (spoilt(9, "age", '"1,5"'), r"b.csv, row 9, column 'age': '1,5' is not a number.*decimal"),
        (spoilt(9, "age", "1O").replace("\n", "\n  \n", 1), r"row 10, column 'age': '1O'"),
        (spoilt(4, "age", "1e99"), "row 4, column 'age': '1e99' is too large"),
        (spoilt(5, "state", ""), "row 5, column 'state': '' is no target"),
        (spoilt(6, "vibration", '"3'), r"b.csv, row 6: a quote"),
        (spoilt(7, "seal", "\x81").encode("latin-1"), "b.csv, row 7: not utf-8 text.*encoding"),
        (spoilt(1, "age", "Hours"), "two columns are called"),
        (
            spoilt(1, "age", "years"),
            "column 'years' at b may be the column that other sites call 'age'",
        ),
        (
            SOUTH.replace("lip", "1").replace("packed", "2").replace("mechanical", "3"),
            "'seal' holds text at a but numbers at b",
        ),
        (SOUTH.split("\n")[0] + "\n", "no rows"),
        ("", "b.csv"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_is_named_with_its_place(run, content, message):
    with pytest.raises(InputError, match=message):
        run(sites([NORTH, content]))


def test_every_format_gives_the_same_model(run):
    random = np.random.default_rng(0)
    features = random.normal(size=(60, 11)).round(3) * (random.random((60, 11)) < 0.7)
    labels = (features[:, 0] > 0).astype(int)
    columns = {f"x{i + 1}": column for i, column in enumerate(features.T)} | {"y": labels}
    parquet.write_table(pa.table(columns), "a.parquet")
    np.savez("a.npz", x=features, y=labels.astype(float))
    dump_svmlight_file(features, labels, "a.libsvm", zero_based=False)
    for suffix, delimiter in ((".csv", ","), (".tsv", "\t")):
        table = np.column_stack([features, labels])
        np.savetxt(
            f"a{suffix}", table, "%g", delimiter, header=delimiter.join(columns), comments=""
        )
    suffixes = [".csv", ".tsv", ".parquet", ".npz", ".libsvm"]
    results = [run(sites([None], suffix, target="y", id=None)) for suffix in suffixes]
    assert len({result_bytes(result.path) for result in results}) == 1


def test_oversized_and_pickled_files_are_refused_unread(run):
    with Path("a.csv").open("wb") as file:
        file.truncate(limits.MAX_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit"):
        run(sites([None]))
    np.savez("a.npz", y=np.array([{}], dtype=object))
    with pytest.raises(InputError, match=r"cannot read .*a.npz"):
        run(sites([None], ".npz"))


def test_sites_agree_on_the_pooled_schema_over_real_links(run):
    only_sound = "".join(
        line for line in SOUTH.splitlines(True) if "worn" not in line and "lip" not in line
    )
    settings = sites([NORTH, only_sound, "".join(NORTH.splitlines(True)[:14])], test_fraction=0.1)
    real, simulated = (
        run(settings | {"dtype": "float64"}, backend) for backend in ("local", "sim")
    )
    torch.testing.assert_close(real.model, simulated.model, rtol=0, atol=1e-10)
    assert schema_of(real)["classes"] == ["sound", "worn"]
    assert schema_of(real)["features"][-3:] == ["seal=lip", "seal=mechanical", "seal=packed"]
    assert predictions(real.path / "nodes" / "b", SITES / "new.csv") == predictions(
        real.path, SITES / "new.csv"
    )


def test_frozen_x_with_rows_weighed_is_pooled_logistic_regression(run):
    random = np.random.default_rng(1)

    def draw(count):
        x = random.normal([0, 50, -3], [1, 20, 0.01], (count, 3))
        return x, (x[:, 0] + x[:, 1] / 20 + random.logistic(size=count) > 2.5).astype(int)

    (features, labels), val, test = draw(306), draw(40), draw(300)
    np.savez("val.npz", x=val[0], y=val[1])
    np.savez("test.npz", x=test[0], y=test[1])
    settings = sites([None, None], ".npz", 500, target="y", id=None) | {"dtype": "float64"}
    for name, rows in (("a", slice(300)), ("b", slice(300, None))):
        np.savez(f"{name}.npz", x=features[rows], y=labels[rows])
        settings["topology"]["nodes"][name]["data"] = {
            "train": f"{name}.npz",
            "val": "val.npz",
            "test": "test.npz",
        }
    frozen = {"algorithm.eta_x": 0, "algorithm.batch_size": "full", "problem.params.log_l2": -3}
    result = run(settings, overrides=frozen)
    standard = (features - features.mean(0)) / features.std(0)
    pooled = LogisticRegression(C=np.exp(3) / 306, tol=1e-10).fit(standard, labels)
    np.testing.assert_allclose(result.model["weight"], pooled.coef_, atol=1e-4)
    chances = pooled.predict_proba(standard)[:, 1]
    found = [float(row["p_1"]) for row in predictions(result.path, "a.npz")]
    np.testing.assert_allclose(found, chances[:300], atol=1e-4)
    margins = pooled.decision_function((test[0] - features.mean(0)) / features.std(0))
    auc = roc_auc_score(test[1], margins)
    assert result.metrics[-1]["test_auc"] == pytest.approx(auc, abs=1e-3)
    equal = run(settings, overrides=frozen | {"weighting": "equal"})
    assert abs(equal.model["weight"].numpy() - pooled.coef_).max() > 0.05


def test_regression_predicts_in_the_targets_units(run):
    text = "size,price\n" + "".join(f"{size},{1000 + 30 * size + 0.5}\n" for size in range(80))
    with pytest.raises(InputError, match="set task: regression"):
        run(sites([text], target="price", id=None))
    result = run(sites([text], rounds=1500, target="price", id=None, task="regression"))
    assert float(predictions(result.path, "a.csv")[10]["prediction"]) == pytest.approx(
        1300.5, rel=0.01
    )
    assert result.metrics[-1]["val_r2"] > 0.999


def test_one_file_is_divided_by_a_column(run):
    lines = NORTH.splitlines()
    text = "\n".join(
        [f"plant,{lines[0]}", *(f"{'ba'[i < 50]},{line}" for i, line in enumerate(lines[1:]))]
    )
    Path("all.csv").write_text(text)
    own = run(sites(["\n".join(lines[:51]), "\n".join(lines[:1] + lines[51:])]))
    divided = sites([], train="all.csv", site="plant", partition="by-column")
    divided["topology"]["nodes"] = ["a", "b"]
    assert result_bytes(run(divided).path) == result_bytes(own.path)
    with pytest.raises(InputError, match=r"2 sites \(a, b\) but the topology has 3"):
        run(divided, overrides={"topology.nodes": 3})
    for partition in ("iid", "by-label", "dirichlet"):
        overrides = {"data.partition": partition, "data.site": None, "data.ignore": "plant"}
        assert run(divided, overrides=overrides).metrics[-1]["val_accuracy"] > 0.7


def test_a_forgotten_column_of_names_is_refused_before_any_is_sent(run):
    few = "".join(SOUTH.splitlines(True)[:21])
    with Proxy() as proxy:
        proxy.record = True
        settings = sites([few, few], id=None)
        settings["topology"]["nodes"]["b"] |= proxy.node
        with pytest.raises(InputError, match="column 'pump' has a different value in most rows"):
            run(settings, "local")
    traffic = b"".join(proxy.streams)
    assert b"vibration" in traffic
    assert b"P100" not in traffic
    with pytest.raises(InputError, match="more than 50 different"):
        run(sites([NORTH], id=None))
    declared = {"pump": [f"P{number:04}" for number in range(200)]}
    assert run(sites([NORTH], id=None, levels=declared)).model["weight"].shape == (1, 207)


def test_text_cannot_become_a_formula_and_new_levels_are_told(run, capsys):
    result = run(sites([NORTH.replace("worn", "=SUM(A1)")]))
    Path("new.csv").write_text(
        "pump;age;vibration;temperature;hours;seal\n@cmd;14;9;90;1;ceramic\n-7;0;0;50;1;\n"
    )
    first, second = predictions(result.path, "new.csv", delimiter=";")
    assert (first["id"], first["prediction"], second["id"]) == ("'@cmd", "'=SUM(A1)", "-7")
    assert "row 2, column 'seal': a value that training never saw" in capsys.readouterr().err
