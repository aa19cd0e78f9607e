"""This module finds sites whose names for a column's levels share nothing with the others'.

Sites that share a level form a group, so a site may lack some levels and have others of its own.
If more than one group is left, the sites outside the largest one are asked to rename their levels.
"""

import difflib
import json
from collections.abc import Collection, Sequence

from dsbo_node.common.errors import join_limited
from dsbo_node.data.tables import yes_no
from dsbo_node.data.tables.agreement.profiles import ColumnProfile
from dsbo_node.data.tables.name_normalisation import simplify_level, sort_levels
from dsbo_node.summaries.table_disagreements import Disagreement, DisagreementKind
from dsbo_node.summaries.tables import LevelGroup, LevelGroups

# Any way of naming levels may have these, so sharing one of them shows nothing.
_CATCH_ALL_LEVELS = frozenset({"other", "others", "unknown", "missing", "none", "?", "-", "u"})
# If a site's named levels cover less of its rows, those that it keeps back may well be shared.
LEAST_NAMED_SHARE = 0.9
MOST_PAIRED_LEVELS = 50


def _find_telling_levels(column: ColumnProfile) -> dict[str, str]:
    """Map the form in which each level is compared to its spelling."""
    levels = {simplify_level(level): level for level in column.levels}
    return {word: level for word, level in levels.items() if word not in _CATCH_ALL_LEVELS}


def group_levels(column: ColumnProfile) -> LevelGroups | None:
    """Return one site's group of levels, or None if the column is constant there."""
    telling = _find_telling_levels(column)
    if not telling or column.level_count < 2:
        return None
    named_share = sum(column.levels.values()) / column.filled_rows
    is_complete = len(telling) > 1 and named_share >= LEAST_NAMED_SHARE
    names = set(telling)
    if column.is_yes_or_no or yes_no.find_synonyms(names):
        names.update(yes_no.PAIRS[0])  # These link all the ways to say yes and no.
    group = LevelGroup(tuple(sorted(names)), tuple(telling.values()), sites=int(is_complete))
    return LevelGroups((group,))


def compare_levels(
    site: str, column: ColumnProfile, all_groups: LevelGroups, is_target: bool
) -> Disagreement | None:
    """Return a disagreement if the site's levels lie outside the largest group."""
    if len(all_groups.groups) < 2 or not (own_groups := group_levels(column)):
        return None
    own, usual = own_groups.groups[0], max(all_groups.groups, key=lambda group: group.sites)
    if not set(own.names).isdisjoint(usual.names):
        return None
    if is_target and all(map(_is_number, own.spellings + usual.spellings)):
        return None  # Numbered classes that are dealt out to the sites are a split by label.
    ours, theirs = own.spellings, sort_levels(usual.spellings)
    pairs = _pair_levels(ours, theirs)
    # A small site can often name only one of two levels, as with M beside male.
    is_abbreviated = column.level_count == 2 and len(pairs) == len(ours)
    if not (own.sites and usual.sites) and not is_abbreviated:
        return None

    setting = "labels" if is_target else "values"
    advice, settings = f"rename them under {setting}", {}
    if len(pairs) == len(ours):
        settings = {setting: pairs if is_target else {column.name: pairs}}
    else:
        blanks = ", ".join(f"{_quote(level)}: ..." for level in ours[:6])
        example = f"{{{blanks}}}" if is_target else f"{{{_quote(column.name)}: {{{blanks}}}}}"
        advice += f" in that site's data, as in {setting}: {example}"
    return Disagreement(
        DisagreementKind.CLASSES if is_target else DisagreementKind.LEVELS,
        column.name,
        problem=(
            f"has {join_limited(map(repr, ours))}, and none of the other sites' "
            f"{join_limited(map(repr, theirs))}"
        ),
        advice=f"{advice}, or list the column under data.differs if they really are others",
        sites=(site,),
        site_settings=settings,
    )


def _is_number(level: str) -> bool:
    return simplify_level(level).lstrip("-").isdigit()


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _pair_levels(ours: Sequence[str], theirs: Collection[str]) -> dict[str, str]:
    """Map each of our levels to the only one of theirs that it shortens, extends or resembles.

    Nothing is paired by its frequency, since a wrong guess would swap two levels unnoticed.
    """
    if max(len(ours), len(theirs)) > MOST_PAIRED_LEVELS:
        return {}
    spellings = {level.casefold(): level for level in theirs}
    pairs = {}
    for level in ours:
        word = level.casefold()
        matches = [other for other in spellings if _shortens(word, other) or _shortens(other, word)]
        if not matches and not any(map(str.isdigit, word)):
            matches = difflib.get_close_matches(word, spellings, n=2, cutoff=0.8)
        if len(matches) == 1:
            pairs[level] = spellings[matches[0]]
    return pairs if len(set(pairs.values())) == len(pairs) else {}


def _shortens(short: str, long: str) -> bool:
    short = short.rstrip(".")
    return short.isalpha() and len(long) > len(short) + 1 and long.startswith(short)
