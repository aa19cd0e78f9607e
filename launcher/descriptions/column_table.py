"""This module shows the sites' columns side by side, and where they disagree."""

import math
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rich.cells import cell_len, set_cell_size

from dsbo_node.common.errors import join_limited
from dsbo_node.config.yaml_text import as_yaml_line
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.data.tables.agreement.profiles import ColumnProfile
from dsbo_node.data.tables.columns.column_types import FEW_LEVELS
from dsbo_node.data.tables.name_normalisation import normalise_name, parse_numeric_markers
from launcher.descriptions.site_description import ROLES, SiteDescription
from launcher.descriptions.study import Study
from launcher.terminal.formatting import escape_unprintable, format_count

WIDTH_IN_A_PIPE = 120
MAX_NAME_WIDTH = 30
MIN_CELL_WIDTH, MAX_CELL_WIDTH = 24, 80
# Further columns are only counted, unless the sites disagree about them.
MAX_LISTED_COLUMNS = 60
MAX_LISTED_CLASSES = 20

_KIND_TEXTS = {
    "numbers": "a number",
    "text": "a category",
    "codes": "a category",
    "dates": "a date",
    "times": "a time of day",
    None: "empty",
}


def format_columns(study: Study) -> Iterator[str]:
    """Yield a table with a row for each column, and then what is left out and why.

    The sites stand side by side. Those that do not fit the terminal follow in further tables.
    """
    names = _collect_names(study)
    disputed = {normalise_name(each.column) for each in study.disagreements}
    roles = {}
    for settings in (*(each.settings for each in study.sites.values()), study.data):
        roles.update({normalise_name(settings[role]): role for role in ROLES if settings.get(role)})
    first = set(list(names)[:MAX_LISTED_COLUMNS])
    listed = [name for name in names if name in first or name in disputed or name in roles]

    headings = [
        _pad([" ", *("!" if name in disputed else " " for name in listed)], 1),
        _pad(["column", *(names[name] for name in listed)], MAX_NAME_WIDTH),
        _pad(
            ["taken for", *(_describe_use(study, name, roles) for name in listed)], MAX_NAME_WIDTH
        ),
    ]
    terminal_width = shutil.get_terminal_size((WIDTH_IN_A_PIPE, 0)).columns
    room = terminal_width - sum(cell_len(heading[0]) + 2 for heading in headings)
    width = min(max(room // len(study.sites) - 2, MIN_CELL_WIDTH), MAX_CELL_WIDTH)
    sites = [_format_site(each, listed, width) for each in study.sites.values()]
    for band in _divide_into_bands(sites, room):
        yield ""
        for mark, *cells in zip(*headings, *band, strict=True):
            yield f"{mark} {'  '.join(cells)}".rstrip()

    if unlisted := names.keys() - set(listed):
        uses = Counter(_describe_use(study, name, roles) for name in names if name in unlisted)
        counts = ", ".join(f"{count:,} for {use}" for use, count in uses.most_common())
        yield f"  and {format_count(len(unlisted), 'more column')}, taken {counts}"
    yield from _format_left_out(study.left_out)


def _collect_names(study: Study) -> dict[str, str]:
    """Return the spelling of each column that the run would use, by its normalised name."""
    left_out = set(map(normalise_name, study.left_out))
    names: dict[str, str] = {}
    for description in study.sites.values():
        for name, spelling in description.list_columns().items():
            if name not in left_out:
                names.setdefault(name, spelling)
    return names


def _describe_use(study: Study, name: str, roles: Mapping[str, str]) -> str:
    if name in roles:
        return f"the {roles[name]}"
    columns = (each.profile.columns.get(name) for each in study.sites.values())
    kinds = dict.fromkeys(_KIND_TEXTS[column.kind] for column in columns if column and column.kind)
    return " or ".join(kinds) or "empty"


def _format_site(description: SiteDescription, names: Sequence[str], width: int) -> list[str]:
    """Return a site's name, and below it a cell for each of these columns."""
    cells, known = [description.site], description.list_columns()
    for name in names:
        if column := description.profile.columns.get(name):
            cells.append(_describe_contents(column, description.rows, width))
        else:
            cells.append("present" if name in known else "absent")
    return _pad(cells, width)


def _describe_contents(column: ColumnProfile, rows: int, width: int) -> str:
    if not column.kind or not column.filled_rows:
        return "empty"
    empty_share = 1 - column.filled_rows / rows
    gaps = ""
    if empty_share > 0:
        gaps = "; <1% empty" if empty_share < 0.01 else f"; {min(empty_share, 0.99):.0%} empty"
    if column.kind in ("dates", "times"):
        clock = {"utc": " in UTC", "local": " by the local clock", None: ""}[column.clock]
        return f"{column.kind}{clock}{gaps}"
    if column.levels:
        return _list_levels(column, width - len(gaps)) + gaps
    if column.numbers:
        unit = f" {column.unit}" if column.unit else ""
        return _format_moments(column.numbers.mean, column.numbers.deviation) + unit + gaps
    if column.filled_rows < MIN_ROWS:
        return "nearly empty"
    return ("only rare levels" if column.kind == "text" else "nearly constant") + gaps


def _list_levels(column: ColumnProfile, width: int) -> str:
    """List as many levels as fit, and end with dots if there are others."""
    levels = list(column.levels)
    shown = 1
    while shown < len(levels) and cell_len(", ".join(levels[: shown + 1])) + 5 <= width:
        shown += 1
    if column.level_count <= len(levels) and cell_len(whole := ", ".join(levels)) <= width:
        return whole
    return ", ".join([*levels[:shown], "..."])


def _format_moments(mean: float, deviation: float) -> str:
    """Give both numbers to the place of the deviation's second digit."""
    size = deviation or abs(mean) or 1
    places = 1 - math.floor(math.log10(size))
    if not -8 < places < 8:
        return f"{mean:.3g} ± {deviation:.2g}"
    return " ± ".join(f"{round(each, places):z,.{max(places, 0)}f}" for each in (mean, deviation))


def _pad(cells: Sequence[str], max_width: int) -> list[str]:
    """Bring the cells to one width. One that is too long is cut, and ends with dots."""
    texts = list(map(escape_unprintable, cells))
    width = min(max(map(cell_len, texts)), max_width)
    return [
        set_cell_size(text, width)
        if cell_len(text) <= width
        else set_cell_size(text, width - 3) + "..."
        for text in texts
    ]


def _divide_into_bands(sites: Sequence[list[str]], room: int) -> list[list[list[str]]]:
    """Divide the sites' cells into groups that each fit the room, or else hold one site."""
    bands: list[list[list[str]]] = []
    left = 0
    for cells in sites:
        width = cell_len(cells[0]) + 2
        if not bands or width > left:
            bands.append([])
            left = room + 2
        bands[-1].append(cells)
        left -= width
    return bands


def _format_left_out(left_out: Mapping[str, str]) -> Iterator[str]:
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        names_by_reason.setdefault(reason, []).append(name or "the column without a name")
    if left_out:
        yield ""
        yield "Left out:"
    for reason, names in names_by_reason.items():
        yield f"  {join_limited(names, MAX_LISTED_COLUMNS)}: {reason}"
    if left_out:
        yield "If one of these names people who have several rows, give it as --set group=COLUMN."


def format_target(study: Study, are_counts_exact: bool) -> str:
    """Say what the run would predict, with the rows of each class at all sites together."""
    name = study.data["target"]
    task, duration = study.data.get("task"), study.data.get("duration")
    if task == "regression":
        return f"The target '{name}' is a quantity, so this is a regression."
    if task == "counts":
        over = f" over the exposure '{duration}'" if duration else ""
        return f"The target '{name}' counts events{over}, so this is a Poisson regression."
    if task == "survival":
        return f"The target '{name}' says whether the event happened, and '{duration}' says when."
    spellings: dict[str, str] = {}
    counts = Counter[str]()
    for description in study.sites.values():
        target = description.profile.columns[normalise_name(description.settings["target"])]
        for level, rows in target.levels.items():
            counts[spellings.setdefault(level.casefold(), level)] += rows
    about = "" if are_counts_exact else "about "
    classes = (f"{level} ({about}{rows:,})" for level, rows in counts.items())
    listed = join_limited(classes, MAX_LISTED_CLASSES) or "none that is common enough to be named"
    text = f"The target '{name}' has classes: {listed}."
    if len(parse_numeric_markers(counts)) == len(counts) > FEW_LEVELS:
        text += " If it is a quantity, give --set task=regression, or task=counts."
    elif {"0", "1", "2"} <= counts.keys() and all(map(str.isdigit, counts)):
        text += " If it counts events, give --set task=counts."
    return text


def format_disagreements(study: Study) -> Iterator[str]:
    """Yield every disagreement, each with the lines of the run file that would mend it."""
    if not study.disagreements:
        return
    yield ""
    yield f"{format_count(len(study.disagreements), 'disagreement')}:"
    for disagreement in study.disagreements:
        yield f"! {disagreement.message}"
        places = (
            (f"the data of {join_limited(disagreement.sites, 20)}", disagreement.site_settings),
            ("data", disagreement.data_settings),
        )
        for place, settings in places:
            if settings:
                yield f"    under {place}:"
            for key, value in settings.items():
                yield f"      {key}: {as_yaml_line(value)}"
