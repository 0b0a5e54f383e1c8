"""Finding a run's data and weights. Whatever can be checked comes before any download."""

import re
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import zoo
from experiments.runs.fingerprint import changed_error
from experiments.settings.experiment import Experiment, given_in_python
from experiments.settings.in_python import Data
from experiments.settings.resolving import (
    check_context,
    check_size,
    located,
    weights_named,
    with_overrides,
)
from experiments.terminal.screen import Screen
from experiments.training.classes import match_classes
from experiments.training.growth import Growth, known_classes, plan_growth
from experiments.training.mxnet_checkpoints import weights_to_load
from experiments.training.optimizers import rate_scales
from experiments.training.parts import Division, Provenance
from experiments.training.presets import MXNET, PRESETS
from session.base.patterns import match_rules, some_of
from session.base.records import record
from session.data import Preprocessing, mnist
from session.data.cifar10 import default_source, find_source
from session.data.splits import VAL_FRACTION, Splits, load_splits
from session.errors import ConfigError, DataError, WeightsError
from session.formats.cifar import CIFAR10_CLASSES
from session.graph.symbol import Graph
from zoo import catalog
from zoo.assembly import Assembly, assemble, check_model
from zoo.structure.freezing import POLICIES, by_preset, first_blocks
from zoo.weights.opening import Pretrained, open_weights
from zoo.weights.sources import MissingWeightsError, check_source

DATA_FOLDER = Path("data")


@record
class Sources:
    """`experiment` names the data and the network exactly. `weights` is what was opened.

    Attributes:
        remembers: Whether the run may gather its classes' mean features. One that began without
            must end so.
    """

    experiment: Experiment
    splits: Splits
    network: Assembly
    weights: str | None
    provenance: Provenance
    growth: Growth
    remembers: bool


def gather(experiment: Experiment, checkpoint: Path | None, screen: Screen) -> Sources:
    """With a `checkpoint` the network comes from there, and the starting weights are not needed."""
    _require_objects(experiment)
    experiment = _with_defaults(experiment)
    model = None if checkpoint else _model(experiment)
    source = str(checkpoint) if checkpoint else _starting_weights(experiment)
    data = experiment.data or _data_on_disk(experiment)
    check_context(experiment.context, experiment.dtype, experiment.frozen_dtype or "float32")

    weights = open_weights(source) if source and isinstance(check_source(source), Path) else None
    if weights and experiment.load_epoch is not None and not checkpoint:
        model = model or weights.name  # for the zoo's names, as the run that wrote them had
    if weights and weights.task in ("tags", "number") and experiment.epochs == 0:
        # A few pictures to score may well have one tag each, or whole numbers.
        experiment = experiment.model_copy(update={"task": experiment.task or weights.task})
    division = Division(experiment, weights.info if weights else None, checkpoint)
    needs_hub = bool(source and not weights)
    needs_idx = experiment.dataset is not None and "://" not in str(experiment.data)
    needs_data = needs_idx or data is None or (isinstance(data, str) and "://" in data)
    known = known_classes(experiment, weights)
    read = partial(_read, experiment, division=division, screen=screen, known=known)
    splits = None if data is None or needs_data else read(data)
    if (needs_hub or needs_data) and (weights or model):
        _rehearse(experiment, model, weights)
    if source and needs_hub:
        with screen.busy(f"Fetching {source}"):
            weights = open_weights(source)
        if needs_data:
            _rehearse(experiment, model, weights)
    if data is None:
        with screen.busy("Fetching CIFAR-10"):
            data = str(default_source(DATA_FOLDER))
    if needs_idx and isinstance(data, str):
        with screen.busy("Fetching the data"):
            mnist.provide(Path(data), _edition(experiment))
    splits = splits or read(data)

    only_evaluates = experiment.epochs == 0
    growth = plan_growth(experiment, weights, splits.train, checkpoint)
    splits, network = match_classes(
        model,
        weights,
        splits,
        only_evaluates=only_evaluates,
        new_head=experiment.new_head and not checkpoint,
        grown=growth.classes,
    )
    classes = weights.classes if weights else ()
    if checkpoint and not (network.head_kept and classes in ((), network.classes)):
        if _began_in_release(experiment):
            raise ConfigError(
                f"--resume: the run began with the classes {some_of(classes)}, and the data now "
                f"gives {some_of(splits.train.classes)}. If the data has changed, put it back. If "
                "not, the earlier release misread it: start a new run."
            )
        raise changed_error("the data", f" with the classes {some_of(classes)}", checkpoint)
    if experiment.load_epoch is not None and not network.head_kept:
        raise ConfigError(
            f"--load-epoch: {source} is for other classes than the data's. To fine-tune it, give "
            "it with -p."
        )
    exact = _exact_data(experiment, data, splits, division)
    if not checkpoint:
        exact["model"] = _model_to_store(model, weights, network)
        exact["pretrained"] = experiment.pretrained and located(str(source))
    with screen.busy("Reading the data"):
        provenance = division.provenance(splits)
    remembers = experiment.preset == "finetune" and division.may_remember
    experiment = experiment.model_copy(update=exact)
    return Sources(experiment, splits, network, source, provenance, growth, remembers)


def gather_data(
    experiment: Experiment, screen: Screen, decodable: set[int]
) -> tuple[Experiment, Splits, Provenance]:
    """The same for a run that names no network. `decodable` is as a `Reading` has it."""
    _require_objects(experiment)
    data = experiment.data or _data_on_disk(experiment)
    assert data is not None
    division = Division(experiment, None, None)
    splits = _read(experiment, data, division, screen, decodable=decodable)
    with screen.busy("Reading the data"):
        provenance = division.provenance(splits)
    exact = _exact_data(experiment, data, splits, division)
    return experiment.model_copy(update=exact), splits, provenance


def _exact_data(
    experiment: Experiment, data: Data, splits: Splits, division: Division
) -> dict[str, object]:
    return {
        "data": _exact(data),
        "task": None if _began_in_release(experiment) else splits.train.task,
        "images": experiment.images and tuple(map(located, experiment.images)),
        "val": experiment.val and _exact(experiment.val),
        "exclude": experiment.exclude and located(experiment.exclude),
        "val_fraction": experiment.val_fraction
        or (None if experiment.epochs == 0 else VAL_FRACTION),
        "split_by": division.split_by,
    }


def _exact(data: Data) -> Data:
    return located(data) if isinstance(data, str) and data != "sample" else data


def _require_objects(experiment: Experiment) -> None:
    if lost := [name for name, x in given_in_python(experiment).items() if isinstance(x, str)]:
        raise ConfigError(
            f"The run got its {' and '.join(lost)} in Python, which its folder does not hold. Give "
            "the same to Experiment again, with resume=True to go on."
        )


def fixed_by(rules: tuple[str, ...], graph: Graph, head: Collection[str]) -> tuple[str, ...]:
    """The parameters that the presets, numbers of blocks and name rules of `--freeze` pick."""
    picked: list[str] = []
    patterns = []
    for rule in rules:
        if rule in POLICIES:
            picked += by_preset(graph, rule, head)
        elif re.fullmatch(r"-?\d{1,9}", rule) and rule not in graph.parameters:
            picked += first_blocks(graph, int(rule), "--freeze")
        else:
            patterns.append(rule)
    try:
        picked += match_rules("--freeze", patterns, graph.parameters)
    except ConfigError as error:
        raise ConfigError(f"{error} The presets are {', '.join(POLICIES)}.") from None
    fixed = tuple(dict.fromkeys(picked))
    if all(use.is_statistic or name in fixed for name, use in graph.parameters.items()):
        raise ConfigError(f"--freeze {' '.join(rules)} leaves nothing to train.")
    return fixed


def _with_defaults(experiment: Experiment) -> Experiment:
    """Fills in what must be known before the data and the weights are looked for."""
    preset = PRESETS[experiment.preset]
    changes: dict[str, object] = {}
    if experiment.data is None and preset.data == "mnist":
        changes["data"] = changes["dataset"] = _edition(experiment) or preset.data
    if "context" not in experiment.model_fields_set:
        changes["context"] = preset.context
    if done := experiment.load_epoch:
        total = MXNET.settings["epochs"] if experiment.epochs is None else experiment.epochs
        if 0 < total < done:
            raise ConfigError(
                f"--load-epoch {done} is past the last epoch, as --num-epochs {total} is the "
                "total. Give a larger total."
            )
        changes["epochs"] = 0 if total == done else total
    return experiment.model_copy(update=changes)


def _edition(experiment: Experiment) -> str | None:
    return None if experiment.dataset == "auto" else experiment.dataset


def _model(experiment: Experiment) -> str | None:
    if experiment.model:
        check_model(experiment.model)
    if experiment.model or experiment.pretrained or experiment.load_epoch is not None:
        return experiment.model
    if network := PRESETS[experiment.preset].networks.get(experiment.recipe):
        return network
    raise ConfigError(
        "Name the weights to start from, as in -p timm/resnet18.a1_in1k, or a network to train "
        "from scratch, as in -m resnet18."
    )


def _model_to_store(model: str | None, weights: Pretrained | None, network: Assembly) -> str | None:
    """The `-m` that gives this network again, with the same names for its parameters."""
    if model:
        return network.name or model if model.lower() in zoo.names() else located(model)
    # An imported graph keeps its own names, which name rules rely on, only without a zoo name.
    renamed = assemble(network.name, weights, classes=None) if network.name else network
    return network.name if renamed.arrays.keys() == network.arrays.keys() else None


def _starting_weights(experiment: Experiment) -> str | None:
    if experiment.load_epoch is not None:
        return str(weights_to_load(experiment))
    if experiment.pretrained is None:
        return None
    try:
        return weights_named(experiment.pretrained)
    except MissingWeightsError as error:
        raise WeightsError(
            f"{error} In the project's folder, `make weights.params` writes CIFAR-10 weights for "
            "-m resnext; -p zoo:resnext164 takes the same ones anywhere."
        ) from None


def _data_on_disk(experiment: Experiment) -> str | None:
    if PRESETS[experiment.preset].data != "cifar10":
        raise ConfigError("Name the images with --data. To try things out, give --data sample.")
    found = find_source(DATA_FOLDER)
    return str(found) if found else None


def _rehearse(experiment: Experiment, model: str | None, weights: Pretrained | None) -> None:
    """Tries the flags that depend on the network, with stand-in classes."""
    if weights is None and experiment.pretrained and str(model).lower() in catalog.defaults():
        return  # the weights will pick the member
    network = assemble(model, weights, classes=CIFAR10_CLASSES, named_classes=True)
    graph = Graph.of(network.logits)
    fixed_by(experiment.freeze or (), graph, network.head)
    rate_scales(experiment.lr_scale or {}, experiment.layer_decay or 1, graph, network.head)
    preprocessing = with_overrides(network.preprocessing or Preprocessing((1, 1)), experiment)
    if experiment.image_size:
        check_size(network, preprocessing)


def _began_in_release(experiment: Experiment) -> bool:
    """Version 0.1 stored no task with a run, as it knew only classes."""
    return experiment.resume and experiment.task is None


def _read(
    experiment: Experiment,
    data: Data,
    division: Division,
    screen: Screen,
    **options: Any,
) -> Splits:
    with screen.busy("Reading the data"):
        splits = load_splits(
            data,
            divide=division,
            skip_bad=experiment.skip_bad,
            task=experiment.task or (None if isinstance(data, str) else data.task),
            label=experiment.label,
            images=experiment.images or (),
            val=experiment.val,
            group=experiment.group,
            as_released=_began_in_release(experiment),
            split=experiment.epochs != 0 or experiment.val_fraction is not None,
            **options,
        )
    if splits.train.channels is None:
        shape = splits.train[0][0].shape
        raise DataError(f"{data}: its samples have the shape {shape}, so they are not images.")
    return splits
