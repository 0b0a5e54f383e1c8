"""The automatic recipe from start to end."""

from contextlib import nullcontext
from functools import partial

from experiments.automatic.budget import Budget
from experiments.automatic.outcome import report_of, show_outcome, show_start
from experiments.automatic.preparing import Start, prepare, with_defaults
from experiments.automatic.search import Search
from experiments.report.page import write_report
from experiments.runs.bad_pictures import is_of_a_sample
from experiments.runs.folder import RunFolder, copy_file, new_folder
from experiments.runs.result import Result
from experiments.runs.resuming import resuming_command
from experiments.settings.experiment import Experiment
from experiments.terminal.screen import Screen
from session.errors import DataError, SessionError
from session.parallel import ranks
from session.parallel.launcher import catching_shared_stops


def run_automatic(experiment: Experiment, folder: RunFolder | None, screen: Screen) -> Result:
    experiment = with_defaults(experiment)
    budget = Budget(experiment.minutes)
    start = prepare(experiment, budget, screen)
    show_start(screen, start)
    if experiment.dry_run:
        return Result(start.experiment, None, [])
    folder = folder or ranks().on_first(partial(new_folder, "auto"), "making a folder")
    with folder.running(start.experiment) if ranks().rank == 0 else nullcontext():
        screen.say("Folder", str(folder.path))
        screen.console.print()
        search = _searched(start, folder, budget, screen)
        if ranks().rank == 0:
            report = report_of(search, start, folder, budget.elapsed)
            search.members.clear()  # to make room, as the report loads the model from its file
            if experiment.save:
                copy_file(folder.best, experiment.save)
            write_report(folder, report)
            show_outcome(screen, search, report, folder)
    return Result(search.experiment, folder.path, search.history)


def _searched(start: Start, folder: RunFolder, budget: Budget, screen: Screen) -> Search:
    search = Search(start, folder, budget, screen)
    try:
        with search.display.live(), catching_shared_stops(search.passes.ask_to_stop):
            search.run()
    except KeyboardInterrupt:
        if search.history:
            screen.say("Weights", f"{folder.best}, with an estimated {search.display.best}")
        elif ranks().rank == 0 and not folder.has_results():
            folder.write_metrics([])  # or the folder would go, and with it the way to resume
        screen.say("Stopped", f"To go on: {resuming_command(search.experiment, folder)}")
        raise
    except SessionError as error:
        if not is_of_a_sample(error, (start.train, start.val)):
            raise
        is_begun = folder.has_results()
        again = resuming_command(search.experiment, folder) if is_begun else "the same command"
        raise DataError(
            f"{error} Then run {again}, which finds the work so far in the cache; --skip-bad "
            "leaves such pictures out."
        ) from error
    return search
