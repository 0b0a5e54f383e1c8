"""Doing frozen work once: the outputs of the frozen layers, kept by sample."""

import logging
import math
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from session.base.arrays import Array, Batch
from session.data.loader import Loader, index_batches, labels_at, pipeline_of
from session.graph.cost import multiply_adds
from session.graph.op import Constant
from session.graph.ops.dropout import Dropout
from session.graph.ops.loss import Loss
from session.graph.ops.norm import BatchNorm
from session.graph.symbol import Symbol
from session.metrics.meter import Totals
from session.parallel.sharding import load_epoch, load_parts
from session.runtime.batches import CachedBatch
from session.runtime.binding import Binding
from session.runtime.engine import Engine, Trainable

logger = logging.getLogger(__name__)

#: Beyond this many bytes, each value that is kept must save this many multiplications. A frozen
#: first convolution alone saves too few for the memory that its output takes.
_SMALL, _LEAST_PRODUCTS = 64 << 20, 256
_NOTEWORTHY = 10 << 20


class FeatureCache:
    """Holds a whole data set or none of it, for as many loaders as fit in `limit` bytes.

    Shuffling takes any sample to any rank, so every rank holds all features.
    Only a lone engine has any kept.
    """

    def __init__(self, core: Trainable, totals: Totals, limit: int) -> None:
        self._core = core
        self._totals = totals
        self._limit = limit
        self._generation = self._core.generation
        self._tables: dict[Loader, _Table | None] = {}

    def epoch(self, loader: Loader, epoch: int, start: int) -> Iterator[Batch]:
        """`loader.epoch(epoch, start)`, with features in place of images where that is sound."""
        if table := self._table(loader):
            for batch in table.epoch(epoch, start):
                yield batch
                start += 1
                # The next epoch starts a new table. Starting one now could cost a pass over the
                # data for each batch, under a callback that sets parameters as often.
                if self.is_stale:
                    break
        yield from load_epoch(loader, epoch, start, self._core.ranks)

    @property
    def is_stale(self) -> bool:
        """Whether parameters were set, loaded, fixed or freed since the features were computed."""
        return self._generation != self._core.generation

    def _table(self, loader: Loader) -> "_Table | None":
        if self.is_stale:
            self._generation, self._tables = self._core.generation, {}
        if loader not in self._tables:
            self._tables[loader] = self._new_table(loader)
        return self._tables[loader]

    def _new_table(self, loader: Loader) -> "_Table | None":
        engine = self._core
        if pipeline_of(loader).is_random or not self._limit or not isinstance(engine, Engine):
            return None
        binding = engine.binding
        kept = self._totals.reads(binding.graph.inputs)
        edge = frozen_edge(binding, engine.replicas.trainable, kept)
        if not edge:
            return None
        dtype = np.dtype(binding.host_dtype)
        shapes = {name: (len(loader.dataset), *binding.shapes[name][1:]) for name in edge}
        size = sum(map(math.prod, shapes.values())) * dtype.itemsize
        room = self._limit - sum(table.size for table in self._tables.values() if table)
        what = f"{', '.join(edge)} for {len(loader.dataset):,} samples ({size / 1e6:,.0f} MB)"
        values = sum(math.prod(shape[1:]) for shape in shapes.values())
        if size > _SMALL and products_up_to(binding, edge) < _LEAST_PRODUCTS * values:
            logger.debug("Not keeping %s, which is nearly as quick to compute again", what)
            return None
        if size > room:
            logger.info("Not keeping %s: cache_bytes leaves %.0f MB", what, room / 1e6)
            return None
        level = logging.INFO if size > _NOTEWORTHY else logging.DEBUG
        logger.log(level, "Keeping %s, as the layers up to there are frozen", what)
        return _Table(engine, loader, {n: np.empty(s, dtype) for n, s in shapes.items()})


class _Table:
    """One data set's features, computed when they are first needed.

    A sample's rounding can depend on its place in a batch. So features are always computed in the
    batches of epoch 0, called blocks here, and a resumed run gets the bits of an unbroken one.
    """

    def __init__(self, engine: Engine, loader: Loader, features: dict[str, Array]) -> None:
        self.size = sum(array.nbytes for array in features.values())
        self._engine = engine
        self._loader = loader
        self._features = features
        self._blocks = index_batches(loader, 0)
        self._block_of = np.argsort(np.concatenate(self._blocks)) // loader.batch_size
        self._is_filled = np.zeros(len(self._blocks), bool)

    def epoch(self, epoch: int, start: int) -> Iterator[Batch]:
        loader = self._loader
        batches = index_batches(loader, epoch, start)
        needs = self._first_needs(batches)
        unseen = [self._blocks[block] for blocks in needs for block in blocks]
        images = load_parts(loader, 0, unseen, self._engine.ranks)
        for indices, blocks in zip(batches, needs, strict=True):
            for block in blocks:
                self._fill(block, next(images))
            features = {name: array[indices] for name, array in self._features.items()}
            yield CachedBatch(features, labels_at(loader, indices))

    def _first_needs(self, batches: Sequence[Array]) -> list[Array]:
        """For each batch, the empty blocks that no earlier batch will have filled."""
        is_known, needs = self._is_filled.copy(), []
        for indices in batches:
            blocks = self._block_of[indices]
            needs.append(np.unique(blocks[~is_known[blocks]]))
            is_known[blocks] = True
        return needs

    def _fill(self, block: int, batch: Batch) -> None:
        _, own = self._engine.infer_part(batch, tuple(self._features))
        for name, value in self._engine.whole(own).items():
            self._features[name][self._blocks[block]] = value
        self._is_filled[block] = True


def frozen_edge(binding: Binding, trainable: Collection[str], kept: Iterable[str]) -> list[str]:
    """The last frozen nodes: from these and the labels, the outputs and `kept` can be computed.

    It is empty where no layer is frozen, or where the rest of the network reads an input itself.
    """
    graph, changing = binding.graph, set(trainable)
    sources = set(graph.inputs) - set(binding.config.input_grads) - set(graph.labels)
    constant = {name for name in graph.parameters if name not in changing}
    constant |= {node.name for node in graph.nodes if isinstance(node.op, Constant)}
    frozen = set(sources)
    for node in graph.nodes:
        inputs = {source.name for source in node.inputs}
        is_settled = all(name in frozen or name in constant for name in inputs)
        if inputs and is_settled and _is_steady(node, binding):
            has_a_row_each = binding.shapes[node.name][0] == binding.batch_size
            if inputs.isdisjoint(frozen):
                constant.add(node.name)
            elif has_a_row_each and binding.keeps_samples_apart(node, frozen):
                frozen.add(node.name)
    rest = graph.needed_for([*binding.outputs, *kept], frozen)
    if any(node.name in graph.inputs for node in rest):
        return []
    return [node.name for node in rest if node.name in frozen]


def products_up_to(binding: Binding, edge: Iterable[str]) -> int:
    """The multiplications that one sample takes in the convolutions and dense layers to `edge`."""
    shapes = binding.shapes
    a_batch = sum(
        multiply_adds(node.op, [shapes[source.name] for source in node.inputs], shapes[node.name])
        for node in binding.graph.needed_for(edge)
    )
    return a_batch // binding.batch_size


def _is_steady(node: Symbol, binding: Binding) -> bool:
    """Whether the node acts in training as it does in inference."""
    if isinstance(node.op, BatchNorm):
        return node.inputs[3].name not in binding.adapting
    if isinstance(node.op, Dropout):
        return node.op.rate == 0
    return not isinstance(node.op, Loss)
