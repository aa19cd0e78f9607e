"""Files say yes and no in several ways, which all mean the same to a run.

A word counts as yes or no only beside its opposite. So `N` among `N`, `E`, `S` and `W` stays a
level of its own, and so does `1` among `0`, `1` and `2`.
"""

from collections.abc import Collection, Iterable, Sequence

# Each pair is no and yes. Where sites use several, the first of them names the levels.
PAIRS = (("no", "yes"), ("false", "true"), ("n", "y"), ("0", "1"))


def are_yes_or_no(levels: Iterable[str]) -> bool:
    """Say whether the levels are one of the pairs, or a part of one."""
    words = set(map(str.casefold, levels))
    return bool(words) and any(words <= set(pair) for pair in PAIRS)


def find_synonyms(levels: Collection[str]) -> dict[str, str]:
    """Map each other way to say yes or no to the way of these levels, all in lower case.

    The mapping is empty unless the levels hold a whole pair. A word that is itself among the
    levels is mapped only if its opposite is there too, or if all the levels are such words.
    """
    words = set(map(str.casefold, levels))
    pairs: Sequence[tuple[str, str]] = PAIRS
    if any(word.lstrip("-").isdigit() for word in words - {"0", "1"}):
        pairs = PAIRS[:-1]
    whole = [pair for pair in pairs if words.issuperset(pair)]
    if not whole:
        return {}
    has_other_words = bool(words.difference(*pairs))
    synonyms: dict[str, str] = {}
    for pair in pairs:
        is_half_there = len(words.intersection(pair)) == 1
        if pair != whole[0] and not (is_half_there and has_other_words):
            synonyms.update(zip(pair, whole[0], strict=True))
    return synonyms


def drop_synonyms(levels: Sequence[str]) -> list[str]:
    """Return the levels with only one way to say yes and no."""
    synonyms = find_synonyms(levels)
    return [level for level in levels if level.casefold() not in synonyms]


def find_level_positions(levels: Sequence[str]) -> dict[str, int]:
    """Map each text that stands for one of the levels, in lower case, to that level's position."""
    positions = {level.casefold(): position for position, level in enumerate(levels)}
    return {word: positions[usual] for word, usual in find_synonyms(levels).items()} | positions
