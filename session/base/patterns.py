"""Name rules: exact names or globs that pick parameters."""

from collections import Counter
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from session.errors import ConfigError, did_you_mean


def match_rules(
    setting: str, rules: Iterable[str], names: Collection[str], *, exact_only: Collection[str] = ()
) -> dict[str, str]:
    """The rule that applies to each name that has one: its exact name, or else the first glob.

    Globs never reach the names in `exact_only`. A rule that matches nothing is an error, which
    cites `setting` as the place where the rule was given.
    """
    known, hidden = set(names), set(exact_only)
    reachable = [name for name in names if name not in hidden]
    chosen: dict[str, str] = {}
    for rule in rules:
        if rule in known or rule in hidden:
            chosen[rule] = rule
            continue
        matches = [name for name in reachable if fnmatchcase(name, rule)]
        if not matches:
            raise ConfigError(
                f"{setting}: {rule!r} matches none of the {len(reachable)} parameters."
                + _hint(rule, reachable, hidden)
            )
        for name in matches:
            chosen.setdefault(name, rule)
    return chosen


def _hint(rule: str, names: Collection[str], hidden: Collection[str]) -> str:
    if any(fnmatchcase(name, rule) for name in hidden):
        return " Here a glob never reaches running statistics; give their exact names."
    if any(fnmatchcase(name, f"{rule}.*") for name in names):
        return f" For all of that layer's parameters, write {rule + '.*'!r}."
    return did_you_mean(rule, names)


def guess_prefix(names: Iterable[str], wanted: Iterable[str]) -> str:
    """The start of `names` whose removal makes most of them `wanted`. Among equals, the first."""
    endings = set(wanted)
    lengths = sorted(set(map(len, endings)), reverse=True)
    votes = Counter(
        name[:-n] for name in names for n in lengths if n <= len(name) and name[-n:] in endings
    )
    return max(["", *votes], key=votes.__getitem__)


def some_of(names: Iterable[str], limit: int = 4) -> str:
    """The first few names, for a message."""
    listed = list(names)
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest
