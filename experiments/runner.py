"""Running an experiment from start to end."""

from collections.abc import Iterable
from contextlib import ExitStack, closing, nullcontext, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

from experiments.automatic.running import run_automatic
from experiments.growing.starting import start_on_features
from experiments.report.contents import Report
from experiments.report.page import write_report
from experiments.report.progress import ProgressDisplay
from experiments.report.summary import show_job, show_outcome, show_plan
from experiments.runs.bad_pictures import is_of_a_sample, with_remedies
from experiments.runs.folder import RunFolder, check_writable, copy_file, new_folder
from experiments.runs.result import Result
from experiments.runs.resuming import resumed, resuming_command
from experiments.settings.experiment import Experiment, is_automatic
from experiments.terminal.screen import Screen
from experiments.training.job import Job, prepare
from experiments.training.mxnet_checkpoints import MxnetCheckpoints, symbol_file
from experiments.training.processes import counting_ranks, on_every_rank, run_on_new_ranks
from experiments.training.recording import Recorder
from experiments.training.sources import gather
from experiments.training.steering import HeadFirst, Interruption, TensorBoard
from session import fit
from session.base.arrays import Batch
from session.callbacks import Callback, EarlyStopping
from session.errors import ConfigError, DivergenceError, SessionError
from session.parallel import ranks
from session.parallel.launcher import catching_shared_stops
from zoo.structure.freezing import by_preset

_Data = tuple[Iterable[Batch], Iterable[Batch]]  # to train on, and to validate


def run(experiment: Experiment) -> Result:
    """Does what the training commands do, display included.

    A mistake raises a `SessionError`. Ctrl-C writes a checkpoint, then raises `KeyboardInterrupt`.
    """
    is_first = ranks().rank == 0
    # Ctrl-C also ends `| tee log`, and the checkpoint must still be written.
    screen = Screen(is_silent=not is_first, is_dispensable=True)
    folder = RunFolder(experiment.out) if experiment.out else None
    asked = counting_ranks(experiment)
    experiment = ranks().on_first(partial(_settled, asked, folder), "checking the run folder")
    if experiment.processes > ranks().size:
        result: Result = run_on_new_ranks(asked, experiment.processes, screen)
        return result
    with screen.relaying_logs():
        if is_automatic(experiment):
            return run_automatic(experiment, folder, screen)
        earlier = folder.checkpoint if folder and experiment.resume else None
        with on_every_rank(earlier) as checkpoint:
            job = prepare(gather(experiment, checkpoint, screen), has_checkpoint=bool(checkpoint))
        if experiment.dry_run:
            show_plan(screen, job)
            return Result(job.experiment, None, [])
        model = job.experiment.model or job.network.name
        folder = folder or ranks().on_first(partial(new_folder, model), "making a folder")
        with folder.running(job.experiment) if is_first else nullcontext():
            show_job(screen, job)
            screen.say("Folder", str(folder.path))
            return Result(job.experiment, folder.path, _carry_out(job, folder, screen))


def _settled(experiment: Experiment, folder: RunFolder | None) -> Experiment:
    """The experiment to run, once all that it will write is known to be possible."""
    if folder and experiment.resume:
        experiment = resumed(experiment, folder)
    if folder:
        check_writable("--out", folder.path, is_folder=True)
        if not experiment.resume:
            folder.require_no_run()
    if save := experiment.save:
        check_writable("--save", save)
        taken = [folder.path, folder.settings, *folder.results] if folder else []
        if save.resolve() in (path.resolve() for path in taken):
            raise ConfigError(f"--save {save} is a name that the run itself uses. Give another.")
        if save.suffix.lower() in (".onnx", ".safetensors"):
            raise ConfigError(
                f"--save writes a .params file, not {save.suffix}. Convert that afterwards with "
                "python -m experiments.export."
            )
    if experiment.model_prefix and experiment.epochs != 0:
        check_writable("--model-prefix", symbol_file(experiment.model_prefix))
    if experiment.tensorboard and find_spec("tensorboardX") is None:
        raise ConfigError("--tensorboard needs a package: python -m pip install tensorboardX")
    return experiment


def _carry_out(job: Job, folder: RunFolder, screen: Screen) -> list[dict[str, Any]]:
    experiment = job.experiment
    recorder = Recorder(
        folder,
        experiment,
        job.train,
        job.val,
        job.provenance,
        class_sums=job.class_sums,
        keeps_thresholds=job.growth.on_features,
    )
    display = ProgressDisplay(screen, recorder, job.sample_count, len(job.val.dataset))
    is_stopped = False
    try:
        data: _Data = (
            start_on_features(job, screen) if job.growth.on_features else (job.train, job.val)
        )
        with display.live():
            if job.starts_trained or not job.recipe.epochs:
                display.show_row(recorder.evaluate_start(job.session, data[1]))
            if not job.recipe.epochs:
                recorder.keep_start(job.session)
            elif is_stopped := _train(job, data, recorder, display):
                screen.say("Stopped", f"To go on: {resuming_command(experiment, folder)}")
                raise KeyboardInterrupt
        if not recorder.is_sound(last := recorder.history[-1]):
            raise DivergenceError(
                f"Epoch {last['epoch']}: validation gave outputs that are not finite. Lower --lr."
            )
    except BaseException as error:
        with suppress(SessionError, OSError):  # on a full disk, say, the first fault is the news
            _report(job, recorder, is_whole=False)
        if is_stopped or isinstance(error, DivergenceError):
            # All ranks come here, and one that failed ahead of the rest would end the job.
            ranks().gather(None, "waiting for the report")
        if isinstance(error, DivergenceError) and recorder.best:
            kept = f"{folder.best} holds the weights of epoch {recorder.best.epoch}."
            raise DivergenceError(f"{error} {kept}") from None
        parts = job.train.dataset, job.val.dataset
        if isinstance(error, SessionError) and is_of_a_sample(error, parts):
            command = resuming_command(experiment, folder)
            roster = job.provenance.roster
            raise with_remedies(error, parts, roster, folder, command, screen) from error
        raise
    if report := _report(job, recorder, is_whole=True):
        if experiment.save:
            copy_file(folder.last, experiment.save)
        show_outcome(screen, report, recorder)
    return recorder.history


def _report(job: Job, recorder: Recorder, *, is_whole: bool) -> Report | None:
    """Writes the report, if this rank is the one to write and there is something to tell."""
    if not (recorder.best and recorder.history and ranks().rank == 0):
        return None
    start = [recorder.start] if recorder.start and job.recipe.epochs else []
    rows = [*start, *recorder.history]
    report = Report(
        job.experiment,
        job.val.dataset,
        recorder.best,
        weights=recorder.folder.best if is_whole else None,
        seconds=sum(row["seconds"] for row in rows),
        history=rows,
        warnings=[job.provenance.leak] if job.provenance.leak else [],
    )
    write_report(recorder.folder, report)
    return report


def _train(job: Job, data: _Data, recorder: Recorder, display: ProgressDisplay) -> bool:
    """Whether a signal stopped it."""
    experiment, folder, interruption = job.experiment, recorder.folder, Interruption()
    callbacks: list[Callback] = [recorder, display, interruption]
    callbacks += [part for part in data if isinstance(part, Callback)]
    if experiment.head_epochs:
        body, fixed = by_preset(job.graph, "body", job.head), job.session.config.fixed_params
        callbacks.append(HeadFirst(experiment.head_epochs, body, fixed))
    if experiment.model_prefix:
        prefix = experiment.model_prefix
        callbacks.append(MxnetCheckpoints(prefix, job.graph, job.network.name, recorder))
    if experiment.patience:
        callbacks.append(EarlyStopping(recorder.score, patience=experiment.patience))
    with ExitStack() as stack:
        if experiment.tensorboard and ranks().rank == 0:
            callbacks.append(stack.enter_context(closing(TensorBoard(folder.path / "tensorboard"))))
        stack.enter_context(catching_shared_stops(interruption.ask))
        recorder.history = fit(
            job.session,
            *data,
            optimizer=job.optimizer,
            epochs=job.recipe.epochs,
            begin_epoch=experiment.load_epoch or 0,
            metric=recorder.metric,
            callbacks=callbacks,
            checkpoint=folder.checkpoint,
            checkpoint_seconds=experiment.checkpoint_seconds,
            resume=experiment.resume,
            accumulate=experiment.accumulate,
            mended=job.provenance.is_mended,
        )
    return any(ranks().gather(interruption.has_stopped, "ending training"))
