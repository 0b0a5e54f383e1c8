"""`audit.html`, which shows the pictures, and `audit.csv` beside it."""

from collections.abc import Sequence
from pathlib import PurePath

from experiments.auditing.findings import NOUNS, Audit, Finding, Pictures, Problem
from experiments.report.frame import write_page
from experiments.report.markup import Markup, tag, tiles
from experiments.report.pictures import card, gallery, thumbnail_of
from experiments.runs.folder import RunFolder
from experiments.settings.experiment import Experiment
from experiments.terminal.text import counted

_MOST_CARDS = 60
_PATH_PARTS = 3
_CAPTIONS: dict[Problem, str] = {
    "leak": "Validation pictures (left) that are also in training (right). They flatter the score.",
    "label": "A model that had not seen these pictures finds another label likelier. It is wrong "
    "at times, so look before you change one.",
    "duplicate": "The table names the left one of each pair, so leaving it out keeps the right.",
    "outlier": "These are unlike the other pictures. Some may not belong, and some are only rare.",
    "blank": "These show next to nothing.",
}
_ADVICE = (
    "No file was changed. Mend what is wrong. Or delete from audit.csv the rows of the pictures "
    "that are fine, and train without the rest by --exclude audit.csv."
)
_CUT_SHORT = "Time ran out, so there may be more copies and blank pictures. fei audit has no limit."


def write_audit(folder: RunFolder, audit: Audit, experiment: Experiment) -> None:
    audit.write_table(folder.audit_table)
    pictures, names = audit.pictures, audit.pictures.names()
    data = PurePath(experiment.data).name if isinstance(experiment.data, str) else "a data set"
    named = len({finding.index for finding in audit.findings})
    verdict = f"{named:,} of {counted(len(pictures), 'picture')} may have a problem. {_ADVICE}"
    counts = ([f"{noun}s", f"{len(audit.of(problem)):,}"] for problem, noun in NOUNS.items())
    write_page(
        folder.audit_page,
        f"Audit of {data}",
        "" if audit.is_whole else tag("p", _CUT_SHORT, class_="warning"),
        tag("header", tag("p", verdict if named else f"Found {audit.sentence()}."), tiles(counts)),
        *(_section(found, pictures, names) for found in map(audit.of, NOUNS) if found),
    )


def _section(findings: Sequence[Finding], pictures: Pictures, names: Sequence[str]) -> Markup:
    problem = findings[0].problem
    caption = _CAPTIONS[problem]
    if len(findings) > _MOST_CARDS:
        caption += f" These are the worst {_MOST_CARDS}; audit.csv has all {len(findings):,}."
    cards = (_card(finding, pictures, names) for finding in findings[:_MOST_CARDS])
    is_paired = findings[0].original is not None
    return gallery(f"{NOUNS[problem].capitalize()}s", caption, cards, of_pairs=is_paired)


def _card(finding: Finding, pictures: Pictures, names: Sequence[str]) -> Markup:
    shown = [finding.index] if finding.original is None else [finding.index, finding.original]
    labels = [pictures.label_text(index) for index in shown]
    images = [
        thumbnail_of(*pictures.locate(i), text) for i, text in zip(shown, labels, strict=True)
    ]
    name, *originals = (str(PurePath(*PurePath(names[i]).parts[-_PATH_PARTS:])) for i in shown)
    if not originals:
        return card(images, labels[0], finding.detail.removeprefix(f"labelled {labels[0]}, "), name)
    remark = "" if labels[0] == labels[1] else f"but the right one is labelled {labels[1]}"
    return card(images, labels[0], remark, f"{name} is a copy of {originals[0]}")
