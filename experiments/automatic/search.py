"""Trying one backbone after another, and keeping those that the training pictures vouch for."""

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from typing import Any, Literal

import numpy as np

from experiments.automatic.budget import Budget
from experiments.automatic.checking import Check
from experiments.automatic.display import Display
from experiments.automatic.model import weights_of
from experiments.automatic.passes import Passes, most_pictures
from experiments.automatic.preparing import Start
from experiments.probing.heads import Head, companies_of, fit_head, fit_ridges, thresholds_of
from experiments.probing.opening import CANDIDATES, FIRST, open_backbone
from experiments.probing.remembering import Summary
from experiments.probing.ridge import Company, Ridge, shards
from experiments.runs.folder import RunFolder, link_file
from experiments.settings.experiment import AUTO
from experiments.terminal.screen import Screen
from experiments.terminal.text import duration, result_heading, result_text
from experiments.training.recording import Validation
from experiments.training.tasks import task_of
from session.base.arrays import Array
from session.base.records import record
from session.data import Dataset
from session.data.dataset import altered
from session.errors import WeightsError
from session.parallel import ranks
from session.weights.stored import save_weights
from zoo.backbones import Backbone

_GOOD_ENOUGH, _GOOD_IF_FEW = 0.99, 0.95
_FEW_MISTAKES = 12
_MARGIN_IF_CHEAP = 0.5  # standard errors: a backbone that slows prediction little needs less proof
_CURVE_SHARES = (1 / 8, 1 / 4, 1 / 2)
_LEAST_ON_CURVE = 16

Outcome = Literal["kept", "no clear gain", "no time", "no room in memory", "not needed", "missing"]


@record
class Member:
    """A backbone of the model. `outputs` are those of each ridge for the validation pictures."""

    source: str
    backbone: Backbone
    ridges: tuple[Ridge, ...]
    summary: Summary
    outputs: list[Array] = field(default_factory=list)


@record
class Step:
    """A backbone that was considered, and the model's estimated score with it."""

    source: str
    outcome: Outcome
    estimate: float | None = None
    seconds: float = 0.0


class Search:
    """The clock decides which steps are taken, and `experiment` records that as it goes.

    Validation follows each step that is kept, and takes no part in any choice.
    """

    def __init__(self, start: Start, folder: RunFolder, budget: Budget, screen: Screen) -> None:
        self.experiment = start.experiment
        self.train, self.val = start.train, start.val
        self.task = task_of(start.train)
        self.members: list[Member] = []
        self.steps: list[Step] = []
        self.history: list[dict[str, Any]] = []
        self.learning_curve: list[tuple[int, float]] = []
        self.display = Display(screen, budget)
        self.passes = Passes(start, budget, screen, self.display)
        self.check = Check(start, folder, screen)
        self.head: Head
        self.validation: Validation
        self._start, self._folder, self._budget, self._screen = start, folder, budget, screen
        self._companies: Sequence[Company] = ()
        self._lap_began = 0.0

    def run(self) -> None:
        wanted = self.experiment.backbones or ()
        first, *named = [source for source in wanted if source != AUTO] or [FIRST]
        self._first_step(first)
        for source in named:
            self._later_step(source, is_named=True)
        if AUTO in wanted:
            self._try_candidates()
        self._decide(backbones=self._sources(), minutes=None)

    def estimate(self, head: Head, *, apart: bool = True) -> float:
        """The task's first score, on training pictures that are left out."""
        return _score(head, self.train, apart=apart)

    def _first_step(self, source: str) -> None:
        backbone, train, start = self._start.backbone, self.train, self._start
        if start.is_decided:
            features = self.passes.training(backbone, train)
        else:
            features = self.passes.first(backbone, train, len(self.val))
        if len(features) < len(train):
            self.train = train = train.subset(np.arange(len(features)))
            self.experiment = self.experiment.model_copy(update={"train_limit": len(train)})
        self.display.begin("Fitting the head")
        self._companies = companies_of(features, backbone.averages, train)
        ridges = fit_ridges(backbone, features, train, self._companies)
        member = Member(source, backbone, ridges, Summary.of(features, train))
        self._keep([member], self._fitted([member]))
        self.learning_curve = self._learning_curve(backbone, features)
        self.check.see_training(features, train, member.ridges)
        del features
        self._validate(audits=True)

    def _try_candidates(self) -> None:
        """A run that resumes goes on after the last that it added, as it did the first time."""
        first, *added = self._sources()
        names = [name for name in CANDIDATES if name != first]
        after = max((names.index(source) + 1 for source in added if source in names), default=0)
        if behind := [name for name in names[:after] if name not in added]:
            self._screen.note(
                f"The search goes on after {names[after - 1]}, and so without "
                f"{' and '.join(behind)}. --backbones takes any that you name."
            )
        for source in names[after:]:
            is_done = is_good_enough(self.estimate(self.head), len(self.train))
            if ranks().broadcast(is_done, "comparing models"):
                self._pass_over(source, "not needed")
            elif not self.passes.may_fit(CANDIDATES[source], len(self.train), len(self.val)):
                self._pass_over(source, "no time")
            else:
                self._later_step(source, is_named=False)

    def _later_step(self, source: str, *, is_named: bool) -> None:
        self.passes.stop_if_asked()
        self.display.begin(f"Fetching {source}")
        try:
            with self._budget.paused(), self.passes.stopping_at_once():
                backbone = open_backbone(source, self._start.backbone.preprocessing)
        except WeightsError as error:
            if is_named:
                raise
            self._screen.warn(f"The model does without a backbone that might improve it. {error}")
            return self._pass_over(source, "missing")
        if is_named and self._start.is_decided:
            features: Array | None = self.passes.training(backbone, self.train)
        elif len(self.train) > most_pictures(backbone, self.train):
            return self._pass_over(source, "no room in memory")
        else:
            features = self.passes.later(backbone, self.train, len(self.val))
        if features is None:
            return self._pass_over(source, "no time")

        self.display.begin("Fitting the head")
        ridges = fit_ridges(backbone, features, self.train, self._companies)
        summary = Summary.of(features, self.train)
        del features
        members = [*self.members, Member(source, backbone, ridges, summary)]
        head = self._fitted(members)
        if not is_named:
            members = _with_a_say(members, head)
            margin = _MARGIN_IF_CHEAP if CANDIDATES[source] < 1 else 1.0
            # Without a say it leaves the head as it was, and rounding alone could make that win.
            wins = members[-1].source == source and head.beats(self.head, self.train, margin)
            if not ranks().broadcast(wins, "comparing models"):
                return self._pass_over(source, "no clear gain", self.estimate(head))
            head = self._fitted(members)
        self._keep(members, head)
        return self._validate()

    def _fitted(self, members: Sequence[Member]) -> Head:
        balanced = self.experiment.class_weights == "balanced"
        return fit_head([member.ridges for member in members], self.train, balanced=balanced)

    def _keep(self, members: list[Member], head: Head) -> None:
        """The settings go first, so that a resume gives this model or a later one."""
        self.members, self.head = members, head
        wanted = self.experiment.backbones or ()
        later = (
            wanted[wanted.index(members[-1].source) + 1 :] if members[-1].source in wanted else ()
        )
        self._decide(backbones=(*self._sources(), *(later or [AUTO] * (AUTO in wanted))))
        self._lead(lambda: self._save([member.backbone for member in members]))
        estimate = self.estimate(head)
        self.display.best = self._figure(estimate)
        self._record(Step(members[-1].source, "kept", estimate, self._lap()))

    def _save(self, backbones: Sequence[Backbone]) -> None:
        summaries = [member.summary for member in self.members]
        trained_on = self._start.provenance.trained_on
        weights = weights_of(backbones, summaries, self.head, self.train, trained_on)
        save_weights(self._folder.last, weights)
        link_file(self._folder.last, self._folder.best)

    def _validate(self, *, audits: bool = False) -> None:
        newest = self.members[-1]
        features = self.passes.validation(newest.backbone, self.val)
        if (count := len(features)) < len(self.val):
            self.val = self.val.subset(np.arange(count))
            self._decide(val_limit=count)
        if audits:
            self.display.begin("Auditing the data")
            self.check.finish(features, self.val, self.passes.may_audit)
            self.passes.stop_if_asked()
        outputs = [ridge.outputs(features) for ridge in newest.ridges]
        self.members[-1] = replace(newest, outputs=outputs)
        thresholds = thresholds_of(self.head, self.train)
        scored = self.check.scored(self.val)
        val = self.val.subset(scored)
        self.validation = Validation.of_outputs(self.val_outputs()[scored], val, thresholds)
        row = self.history[-1]
        seconds = round(row["seconds"] + self._lap(), 3)
        self.history[-1] = (
            row | self.validation.results | {"epoch": row["epoch"], "seconds": seconds}
        )
        self._lead(lambda: self._folder.write_metrics(self.history))
        score = self.task.scores[0]
        self._screen.say("", f"{score} {result_text(score, self.validation.results[score])}")

    def val_outputs(self) -> Array:
        outputs = [each[: len(self.val)] for member in self.members for each in member.outputs]
        return self.head.predict(outputs).astype(np.float32)

    def _learning_curve(self, backbone: Backbone, features: Array) -> list[tuple[int, float]]:
        """Plain leave-one-out, as fewer pictures also have fewer near-copies to leave out."""
        least = max(_LEAST_ON_CURVE, 2 * len(self.train.classes))
        whole = shards(len(self.train))[0].stop  # the pictures behind each estimate
        points = []
        for count in (round(share * whole) for share in _CURVE_SHARES):
            part = self.train.subset(np.arange(max(count, 1)))
            if count >= least and np.ptp(part.labels):
                head = fit_head([fit_ridges(backbone, features[:count], part)], part)
                points.append((count, _score(head, part, apart=False)))
        return [*points, (whole, self.estimate(self.head, apart=False))] if points else []

    def _pass_over(self, source: str, outcome: Outcome, estimate: float | None = None) -> None:
        self._record(Step(source, outcome, estimate, self._lap()))

    def _record(self, step: Step) -> None:
        self.steps.append(step)
        text = f"{step.source}: {step.outcome}"
        if step.estimate is not None:
            text = f"{step.source}: estimated {self._figure(step.estimate)}, {step.outcome}"
        if step.outcome == "kept":
            text += f" and saved after {duration(self._budget.elapsed)}"
            row = {"epoch": len(self.history) + 1, f"estimated_{self.task.main}": step.estimate}
            self.history.append(row | {"seconds": step.seconds})
        else:
            self.history[-1]["seconds"] = round(self.history[-1]["seconds"] + step.seconds, 3)
        self._lead(lambda: self._folder.write_metrics(self.history))
        self._screen.say(f"Step {len(self.steps)}", text)

    def _decide(self, **choices: object) -> None:
        self.experiment = self.experiment.model_copy(update=choices)
        self._lead(lambda: self._folder.write_settings(self.experiment))

    def _sources(self) -> tuple[str, ...]:
        return tuple(member.source for member in self.members)

    def _figure(self, score: float) -> str:
        return f"{result_heading(self.task.main)} {result_text(self.task.main, score)}"

    def _lap(self) -> float:
        began, self._lap_began = self._lap_began, self._budget.elapsed
        return round(self._lap_began - began, 3)

    def _lead(self, write: Callable[[], None]) -> None:
        ranks().on_first(write, "writing to the run folder")


def is_good_enough(score: float, count: int) -> bool:
    """Whether little is left to gain, or too few mistakes to tell a gain from chance."""
    return score >= _GOOD_ENOUGH or (score >= _GOOD_IF_FEW and (1 - score) * count < _FEW_MISTAKES)


def _with_a_say(members: Sequence[Member], head: Head) -> list[Member]:
    """Without the backbones that a newer one has made needless. The first sets the input."""
    ends = np.cumsum([len(member.ridges) for member in members])
    shares = np.split(head.shares, ends[:-1])
    return [members[0], *(m for m, own in zip(members[1:], shares[1:], strict=True) if own.any())]


def _score(head: Head, train: Dataset, *, apart: bool) -> float:
    outputs = head.held_out(apart=apart)
    if train.task == "tags" and (has_others := train.labels.sum(axis=0) > 1).any():
        # A tag's only picture is bound to be missed. Tags without pictures do not count.
        train = altered(train, labels=train.labels * has_others)
    judged = Validation.of_outputs(outputs, train)
    return judged.results[task_of(train).scores[0]]
