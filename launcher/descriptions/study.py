"""This module joins the sites' descriptions into one run's settings, and compares the sites."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from dsbo_node.common.errors import InputError
from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import Dialect
from dsbo_node.config.yaml_text import as_yaml_line
from dsbo_node.data.tables.agreement.comparison import compare_sites
from dsbo_node.data.tables.agreement.profiles import ColumnProfile, TableProfile
from dsbo_node.data.tables.name_normalisation import normalise_name, parse_numeric_markers
from dsbo_node.summaries.table_disagreements import Disagreement, DisagreementKind
from launcher.descriptions.site_description import (
    ROLES,
    Settings,
    SiteDescription,
    list_given_settings,
    merge_settings,
    validate_data_settings,
)


@dataclass
class Study:
    """A study is what the sites' descriptions say together.

    Attributes:
        sites: The descriptions, by the sites' names.
        data: The run's `data` section.
        site_data: The keys of each site's own `data`, apart from its file.
        left_out: The reason why each unused column is unused, by its name.
        disagreements: What a run would refuse. None of their fixes is in the settings.
        notes: A sentence for each further thing that was decided in joining the descriptions.
    """

    sites: dict[str, SiteDescription]
    data: Settings
    site_data: dict[str, Settings]
    left_out: dict[str, str] = field(default_factory=dict)
    disagreements: list[Disagreement] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def join_descriptions(descriptions: Sequence[SiteDescription], overrides: Settings) -> Study:
    """Join the descriptions. `overrides` are further keys of `data`, which take precedence."""
    given = list_given_settings(validate_data_settings(overrides, "--set"))
    overrides = {key: given.get(key, value) for key, value in overrides.items()}
    data, site_data = _divide_settings(descriptions, overrides)
    study = Study({each.site: each for each in descriptions}, data, site_data)
    _choose_role_columns(study, overrides)
    _collect_left_out_columns(study)
    settings = validate_data_settings(study.data, "the sites' settings")
    for found in _compare_with_renamed_columns(study, settings):
        if found.kind is DisagreementKind.TOO_MANY_LEVELS and found.data_settings:
            # No site is at fault here, and a larger site would have left the column out itself.
            study.data = merge_settings(study.data, found.data_settings)
            study.left_out[found.column] = f"it {found.problem}"
        else:
            study.disagreements.append(found)
    return study


def _divide_settings(
    descriptions: Sequence[SiteDescription], overrides: Settings
) -> tuple[Settings, dict[str, Settings]]:
    """Return the keys that hold for all sites, without the roles, and each site's own keys.

    A key that says how a file was saved stays with its site, unless all sites have it alike.
    """
    data: Settings = {"name": "table", "target": None}
    site_data: dict[str, Settings] = {each.site: {} for each in descriptions}
    first_with: dict[str, str] = {}
    for description in descriptions:
        for key, value in description.settings.items():
            if key in ROLES:
                continue
            is_common = all(each.settings.get(key) == value for each in descriptions)
            if key in Dialect.model_fields and not is_common:
                site_data[description.site][key] = value
                continue
            first = first_with.setdefault(key, description.site)
            is_other_value = first != description.site and data[key] != value
            if is_other_value and not isinstance(value, list | dict) and key not in overrides:
                raise InputError(
                    f"{first} has {key}: {as_yaml_line(data[key])}, but {description.site} has "
                    f"{as_yaml_line(value)}; choose one with --set {key}=VALUE"
                )
            data = merge_settings(data, {key: value})
    for site, own in site_data.items():  # A site's own key would hide the override.
        site_data[site] = merge_settings(own, {k: v for k, v in overrides.items() if k in own})
    return merge_settings(data, overrides), site_data


def _choose_role_columns(study: Study, overrides: Settings) -> None:
    """Give each role the column that most sites have named for it, and fit the others to that."""
    for role in ROLES:
        named = {site: each.settings.get(role) for site, each in study.sites.items()}
        votes = Counter(normalise_name(name) for name in named.values() if name)
        if overrides.get(role):
            chosen = str(overrides[role])
        elif votes:
            ((commonest, _),) = votes.most_common(1)
            chosen = next(n for n in named.values() if n and normalise_name(n) == commonest)
        else:
            continue
        study.data[role] = chosen
        for site, own in named.items():
            _fit_role_at_site(study, site, role, own)


def _fit_role_at_site(study: Study, site: str, role: str, own: str | None) -> None:
    """Fit a site that has described its column `own`, or none, in one of the run's roles."""
    chosen = study.data[role]
    if own and normalise_name(own) == normalise_name(chosen):
        return
    if normalise_name(chosen) in study.sites[site].list_columns():
        if role == "target":
            raise InputError(
                f"{site} has described '{own}' as the target, but the run's target is '{chosen}'; "
                "ask it to describe its table again with that --target"
            )
        if own:
            study.left_out[own] = f"{site} gave it as {role}, but the run has '{chosen}'"
        return
    if role in ("id", "group"):
        # These are compared only within a site, so no wrong guess could mix up two quantities.
        if own:
            renaming = {"rename": {own: chosen}}
            study.site_data[site] = merge_settings(study.site_data[site], renaming)
            study.notes.append(f"The {role} column '{own}' of {site} is renamed to '{chosen}'.")
        else:
            study.data = merge_settings(study.data, {"optional": [chosen]})
            study.notes.append(f"{site} has no {role} column, so '{chosen}' is optional.")
    elif own:
        study.disagreements.append(
            Disagreement(
                DisagreementKind.RENAMED,
                own,
                problem=f"is its {role}, which other sites call '{chosen}'",
                advice="rename it if they mean the same",
                sites=(site,),
                site_settings={"rename": {own: chosen}},
            )
        )
    else:
        study.disagreements.append(
            Disagreement(
                DisagreementKind.LACKING,
                chosen,
                problem=f"is absent, but is the run's {role}",
                advice=f"name that site's column under rename, or remove data.{role}",
                sites=(site,),
            )
        )


def _collect_left_out_columns(study: Study) -> None:
    """Leave out for all sites what any site leaves out, unless the run has a role for it."""
    with_roles = {normalise_name(study.data[role]) for role in ROLES if study.data.get(role)}
    reasons = {normalise_name(name): (name, reason) for name, reason in study.left_out.items()}
    for description in study.sites.values():
        for name, reason in description.left_out.items():
            key = normalise_name(name)
            if any(key in each.profile.columns for each in study.sites.values()):
                reason = f"{reason}, at {description.site}"
            reasons.setdefault(key, (name, reason))
    has_media = study.data.get("text") or study.data.get("image")
    listed = validate_data_settings(study.data, "the sites' settings").ignore
    ignored = {normalise_name(name): name for name in listed}
    for key, name in ignored.items():
        reasons.setdefault(key, (name, "listed under ignore"))
    study.left_out = dict(entry for key, entry in reasons.items() if key not in with_roles)
    if not has_media:  # A model of texts or images reads no other column anyway.
        ignored = {key: name for key, (name, _) in reasons.items()}
    # A `time` column stays a feature unless it is ignored, so it may be under both keys.
    if study.data.get("time"):
        with_roles.remove(normalise_name(study.data["time"]))
    study.data.pop("ignore", None)
    if names := [name for key, name in ignored.items() if key not in with_roles]:
        study.data["ignore"] = names


def _compare_with_renamed_columns(study: Study, settings: TableData) -> list[Disagreement]:
    """Compare the sites, also in the columns that will match once they have been renamed."""
    profiles = [_adapt_profile(each, settings) for each in study.sites.values()]
    profiles = [_apply_renaming(each, study.disagreements) for each in profiles]
    found = compare_sites(profiles, settings)
    renamed = [each for each in found if each.kind is DisagreementKind.RENAMED]
    if not renamed:
        return found
    return renamed + compare_sites([_apply_renaming(each, renamed) for each in profiles], settings)


def _adapt_profile(description: SiteDescription, settings: TableData) -> TableProfile:
    """Return the profile that a site would have under the run's settings, as far as it is known."""
    ignored = set(map(normalise_name, settings.ignore))
    roles = (
        getattr(settings, role) for role in ROLES if role not in ("target", "duration", "time")
    )
    unused = ignored | {normalise_name(name) for name in roles if name}
    categorical = set(map(normalise_name, [*settings.categorical, *settings.levels]))
    target = normalise_name(description.settings["target"])
    columns = {}
    for name, column in description.profile.columns.items():
        if name == target and settings.has_numeric_target and _has_numeric_levels(column):
            columns[name] = ColumnProfile(column.name, "numbers", column.filled_rows)
        elif name in categorical and column.kind not in ("text", None):
            columns[name] = ColumnProfile(column.name, "text", column.filled_rows)
        elif name == target or not (name in unused or settings.media):
            columns[name] = column
    present = tuple(name for name in description.list_columns() if name in ignored)
    return replace(description.profile, columns=columns, ignored=present)


def _has_numeric_levels(column: ColumnProfile) -> bool:
    """Say whether a target's classes are numbers, which a small site may have only a few of."""
    return column.kind == "text" and len(parse_numeric_markers(column.levels)) == len(column.levels)


def _apply_renaming(profile: TableProfile, disagreements: Sequence[Disagreement]) -> TableProfile:
    new_names = {}
    for disagreement in disagreements:
        if profile.site in disagreement.sites:
            for old, new in disagreement.site_settings.get("rename", {}).items():
                new_names[normalise_name(old)] = new
    if not new_names:
        return profile
    columns = {}
    for name, column in profile.columns.items():
        spelling = new_names.get(name, column.name)
        columns[normalise_name(spelling)] = replace(column, name=spelling)
    return replace(profile, columns=columns)
