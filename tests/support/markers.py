"""Tables whose cells, ids and rare levels are marked, and the search for those marks."""

import stat
from pathlib import Path

import numpy as np

from launcher.commands.gather import gather_outputs
from tests.support.builders import PROBLEMS, sites

MARKER = "Zq7xv"
WILD_CELL = "8675309"
BAD_ROW = f"{MARKER}-id,Ann {MARKER},0.5,0.5,east,worn,0,one cell too many\n"


def marked_table(seed, rows=400, classes=("fine", "worn"), signal=4.0, **columns):
    """`columns` adds or replaces columns, each by a function of the row's number."""
    random = np.random.default_rng(seed)
    age, load, hall = random.normal(size=rows), random.normal(size=rows), random.random(rows) < 0.5
    is_worn = signal * (age + load) + random.logistic(size=rows) > 0
    usual = {
        "pump": lambda n: f"{MARKER}-{seed}-{n}",
        "owner": lambda n: f"Ann {MARKER} {n}",
        "age": lambda n: f"{age[n]:.3f}",
        "load": lambda n: WILD_CELL if n == 5 else f"{load[n]:.3f}",
        "hall": lambda n: f"{MARKER}-hall" if n == 7 else "east" if hall[n] else "west",
        "state": lambda n: classes[int(is_worn[n])],
        "checked": lambda n: str(int(n % 5 == 0)),
    }
    cells = usual | columns
    lines = (",".join(cell(n) for cell in cells.values()) for n in range(rows))
    return "\n".join([",".join(cells), *lines, ""])


def marked_sites(tables=None, is_private=False, rounds=4, **data):
    tables = tables or [marked_table(0), marked_table(1)]
    data = {"ignore": ["owner"], "trusted": "checked"} | data
    settings = sites(tables, **{key: value for key, value in data.items() if value is not None})
    settings |= {"algorithm": {"name": "dsgda-local", "rounds": rounds, "local_steps": 3}}
    settings["problem"]["params"] = {"log_l2": -6}
    if is_private:
        settings["data"]["levels"] = {"state": ["fine", "worn"]}
        settings["privacy"] = {"epsilon": 8, "ranges": {"age": [-2, 2], "load": [-2, 2]}}
    return settings | {"eval_every": 2, "checkpoint_every": 2}


def marked_problem(name, **params):
    return {"name": f"{PROBLEMS / 'marked.py'}:{name}", "params": params}


def is_marked(content, more=()):
    return any(text.lower().encode() in content.lower() for text in (MARKER, WILD_CELL, *more))


def marked_files(folder, more=()):
    """Return those outside `private/` that hold a marker, or one of the texts in `more`."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    shared = (path for path in files if "private" not in path.relative_to(folder).parts)
    return [path for path in shared if is_marked(path.read_bytes(), more)]


def open_to_others(folder):
    """Return the private files and folders that another user has any right to."""
    paths = (p for p in Path(folder).rglob("*") if "private" in p.relative_to(folder).parts)
    return [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077]


def require_nothing_shared(*folders, more=()):
    """Check these run directories, and what `gather` collects from them."""
    assert [path for folder in folders for path in marked_files(folder, more)] == []
    assert [path for folder in folders for path in open_to_others(folder)] == []
    gathered = Path(f"gathered-{len(list(Path().glob('gathered-*')))}")
    gather_outputs(list(map(str, folders)), gathered)
    assert marked_files(gathered, more) == []
    assert not list(gathered.rglob("private"))
