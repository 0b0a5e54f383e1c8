"""An experiment made ready to run: its session, loaders and optimizer."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from experiments.settings.experiment import Experiment
from experiments.settings.in_python import Augment
from experiments.settings.pictures import crop_notes, mirror_notes, with_levels
from experiments.settings.resolving import check_size, contexts, input_shape, notes_that_hold
from experiments.training.class_means import class_sums
from experiments.training.growth import Growth
from experiments.training.mxnet_checkpoints import restore_momentum
from experiments.training.optimizers import make_optimizer
from experiments.training.parts import Provenance
from experiments.training.presets import method_of
from experiments.training.recipes import Recipe, choose_preprocessing, choose_recipe, choose_start
from experiments.training.sources import Sources, fixed_by
from experiments.training.tasks import Task, task_of
from session import Config, ModelInfo, Session, metrics, optim
from session.base.patterns import some_of
from session.base.records import record
from session.data import Dataset, Loader, Preprocessing
from session.data.preprocessing import training_transforms
from session.data.transforms import Transform, TransformFunction
from session.graph.op import Shape
from session.graph.symbol import Graph, Symbol
from session.models.session import load_arrays
from session.parallel import ranks
from session.runtime.frozen_dtype import resolve_frozen_dtype
from session.weights.matching import LoadReport
from zoo.assembly import Assembly
from zoo.backbones import trunks_of
from zoo.structure.freezing import head_parameters

_HEAD_ALONE = (
    "Only the head is trained. If that falls short, --freeze N also trains the blocks after the "
    "first N, and takes several times as long."
)


@record
class Job:
    """`experiment` has every choice filled in. `loaded` is None from scratch and on a resume.

    `head` has the parameters of all the head's layers.
    """

    experiment: Experiment
    task: Task
    recipe: Recipe
    network: Assembly
    head: tuple[str, ...]
    preprocessing: Preprocessing
    session: Session
    graph: Graph
    optimizer: optim.Optimizer
    train: Loader
    val: Loader
    loaded: LoadReport | None
    notes: tuple[str, ...]
    provenance: Provenance
    growth: Growth
    remembers: bool

    @property
    def starts_trained(self) -> bool:
        """Whether the starting weights include the head, and so have a score."""
        return self.loaded is not None and not (self.loaded.fresh or self.growth.added)

    @property
    def sample_count(self) -> int:
        """The samples of an epoch, with the stand-ins for absent classes."""
        return len(self.train.dataset) + len(self.growth.stand_ins(self.train.dataset))

    @property
    def class_sums(self) -> metrics.Custom | None:
        """The metric from which its weights get their memory, unless it is a run on features."""
        train, is_trained = self.train.dataset, self.recipe.epochs and not self.growth.on_features
        if not (
            self.remembers and is_trained and train.task == "classes" and self.embedding.inputs
        ):
            return None
        label = self.train.names[1]
        return class_sums(self.embedding.name, self.embedding_shape, label, len(train.classes))

    @cached_property
    def embedding(self) -> Symbol:
        """The node that the head's last layer reads."""
        return self.graph[self.network.embedding]

    @cached_property
    def embedding_shape(self) -> Shape:
        return self.graph.infer_shapes(self.session.config.data)[self.network.embedding][1:]


def prepare(sources: Sources, *, has_checkpoint: bool) -> Job:
    """Compiles nothing. A checkpoint is left for `fit` to load."""
    experiment, network, splits = sources.experiment, sources.network, sources.splits
    method, growth = method_of(experiment), sources.growth
    # Records have numbers for labels, which take their names from the weights.
    train_set, val_set = (
        part.with_classes(network.classes) if part.classes else part
        for part in (splits.train, splits.val)
    )
    task = task_of(splits.train)
    start = choose_start(experiment, network, growth, has_weights=bool(sources.weights))
    start = task.suit(start)
    samples = len(train_set) + len(growth.stand_ins(train_set))
    start = replace(start, least_updates=start.least_updates * len(train_set) // samples)
    chosen = recipe = choose_recipe(experiment, start, splits.train)
    if (experiment.kv_store or "").startswith("dist_"):  # every rank has a batch of the size given
        recipe = replace(chosen, batch_size=chosen.batch_size * ranks().size)
    preprocessing = choose_preprocessing(experiment, network, splits.train, start)
    check_size(network, preprocessing)
    known = network.levels if network.head_kept else None
    preprocessing, input_notes = with_levels(preprocessing, known, experiment, splits.train)
    input_notes += crop_notes(preprocessing, experiment, splits.val)
    if recipe.epochs and isinstance(recipe.augment, str):
        input_notes += mirror_notes(recipe.augment, network.classes)

    inputs = preprocessing.model_dump(include={"mean", "std", "raw_pixels", "bgr", "fit", "levels"})
    choices = {**vars(chosen), **inputs, "image_size": preprocessing.size}
    choices["best_by"] = task.best_by(experiment.best_by)

    objective = task.objective(network, experiment.model_copy(update=choices), train_set)
    graph = Graph.of(objective.output)
    (label,) = graph.labels
    # A run that stores no layer decay began when a head was its last layer alone, and ends so.
    is_early_run = experiment.resume and experiment.layer_decay is None
    head = network.head if is_early_run or growth.on_features else head_parameters(graph)
    config = Config(
        data={network.input_name: (recipe.batch_size, *input_shape(preprocessing))},
        labels=(label,),
        initializers={
            **method.initializers(graph, network.head, start.deviation),
            **objective.initializers,
        },
        fixed_params=fixed_by(recipe.freeze, graph, head),
        context=contexts(experiment.context),
        dtype=experiment.dtype,
        frozen_dtype=experiment.frozen_dtype or "float32",
        seed=experiment.seed,
    )
    if experiment.frozen_dtype:  # so that the run resumes in the same numbers on any machine
        choices["frozen_dtype"] = resolve_frozen_dtype(config)
    elif growth.on_features and trunks_of(graph[network.embedding]):  # as its first run had
        choices["frozen_dtype"] = resolve_frozen_dtype(
            config.model_copy(update={"frozen_dtype": "auto"})
        )
    session = Session(graph.outputs, config)
    loaded, notes = None, splits.notes + input_notes + growth.notes
    if sources.weights and not has_checkpoint:
        skip = () if network.head_kept else network.head
        loaded = load_arrays(session, objective.arrays, skip=skip, source=sources.weights)
        if experiment.load_epoch is not None and recipe.epochs:
            notes += restore_momentum(session, Path(sources.weights))
    if objective.head_values:
        session.set_params(objective.head_values)
    session.info = ModelInfo(
        network.name,
        input_shape=input_shape(preprocessing),
        preprocessing=preprocessing,
        classes=network.classes if splits.train.classes else (),
        task=network.task,
        thresholds=network.thresholds,
        target=splits.train.target and network.classes[0],
        trained_on=sources.provenance.trained_on,
        memory=None if recipe.epochs else network.memory,
    )

    names = network.input_name, label
    train = Loader(
        train_set,
        recipe.batch_size,
        shuffle=method.shuffle,
        seed=experiment.seed,
        transforms=_augmented(preprocessing, recipe.augment, train_set),
        names=names,
    )
    val = Loader(val_set, recipe.batch_size, transforms=preprocessing.transforms(), names=names)
    if is_early_run:
        del choices["layer_decay"]
    if start.freeze == "body" and experiment.freeze is None and recipe.epochs and not growth.notes:
        notes += (_HEAD_ALONE,)
    if unscored := _unscored(growth, val_set):
        notes += (f"The scores leave out {some_of(unscored)}, which no validation picture has.",)
    return Job(
        experiment=experiment.model_copy(update=choices),
        task=task,
        recipe=recipe,
        network=network,
        head=head,
        preprocessing=preprocessing,
        session=session,
        graph=graph,
        optimizer=make_optimizer(experiment, recipe, graph, head, samples),
        train=train,
        val=val,
        loaded=loaded,
        provenance=sources.provenance,
        growth=growth,
        remembers=sources.remembers,
        notes=(*notes, *(() if has_checkpoint else notes_that_hold(network, experiment))),
    )


def _unscored(growth: Growth, val: Dataset) -> list[str]:
    if not growth.classes:
        return []
    used = np.flatnonzero(val.labels.any(axis=0)) if val.task == "tags" else np.unique(val.labels)
    return [name for number, name in enumerate(val.classes) if number not in used]


def _augmented(
    preprocessing: Preprocessing, augment: Augment, train: Dataset
) -> tuple[Transform | TransformFunction, ...]:
    if isinstance(augment, str):
        return training_transforms(preprocessing, augment, train.image_size)
    return (*augment, *preprocessing.transforms())
