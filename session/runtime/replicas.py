"""A network on all of a job's devices, behind the calls of one."""

import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property, partial

import numpy as np

from session.backends.base import Memory
from session.backends.select import select_backend
from session.base.checks import parse_context
from session.errors import ConfigError, DeviceError
from session.parallel.base import Ranks, T, cut
from session.runtime.binding import Binding
from session.runtime.replica import Arrays, NoiseKey, Replica
from session.runtime.statistics import Statistics


class Replicas:
    """Cuts this rank's samples among its devices, and joins their results.

    Every replica applies the same summed gradient, so all keep the same bits. A rank without
    samples passes no arrays and gets none, but makes the same calls as the others.
    """

    def __init__(self, local: Sequence[Replica], ranks: Ranks, adapting: Collection[str]) -> None:
        self.first = local[0]
        self.trainable = self.first.trainable
        self.count = len(local) * ranks.size
        self.statistics = Statistics(local, ranks, adapting)
        self.local = local
        self._ranks = ranks
        self._gather = partial(ranks.gather, purpose="connecting devices")
        self._lengths: list[dict[str, int]] = []  # of the outputs, for each replica with samples
        self._is_summed = False

    def read(self, names: Iterable[str] | None = None) -> Arrays:
        self.statistics.use_average()
        return self.first.read(names)

    def write(self, values: Arrays) -> None:
        """Gives every replica rank 0's `values`."""
        values = self._ranks.broadcast(values, "setting parameters")
        for replica in self.local:
            replica.write(values)
        self.statistics.note_written(values)

    def infer(self, inputs: Arrays, nodes: Sequence[str]) -> Arrays:
        self.statistics.use_average()
        if inputs and len(self.local) == 1:  # dealing would show in a small network's latency
            return dict(zip(nodes, self.first.infer(inputs, nodes), strict=True))
        calls = [partial(replica.infer, part, nodes) for replica, part in self._deal(inputs)]
        return join([dict(zip(nodes, arrays, strict=True)) for arrays in self._run(calls)])

    def forward(self, inputs: Arrays, nodes: Sequence[str], noise_key: NoiseKey) -> Arrays:
        self.statistics.use_own()
        numbered = enumerate(self._deal(inputs), self._ranks.rank * len(self.local))
        calls = [
            partial(replica.forward, part, (*noise_key, number), nodes)
            for number, (replica, part) in numbered
        ]
        results = [dict(zip(nodes, arrays, strict=True)) for arrays in self._run(calls)]
        self._lengths = [{name: len(array) for name, array in part.items()} for part in results]
        return join(results)

    def start_forward(self, inputs: Arrays, nodes: Sequence[str], noise_key: NoiseKey) -> Memory:
        """`forward` for a lone replica, leaving the outputs on its device."""
        assert self.count == 1
        self._lengths = [{}]
        return self.first.start(inputs, (*noise_key, 0), nodes)

    def commit_statistics(self) -> None:
        for index, replica in enumerate(self.local[: len(self._lengths)]):
            replica.commit_statistics()
            self.statistics.note_moved(index)

    def backward(self, output_grads: Arrays, *, accumulate: bool) -> Arrays:
        self._is_summed = False
        calls, rest = [], dict(output_grads)
        for replica, lengths in zip(self.local, self._lengths, strict=False):
            own = {name: array[: lengths[name]] for name, array in rest.items()}
            rest = {name: array[lengths[name] :] for name, array in rest.items()}
            calls.append(partial(replica.backward, own, accumulate=accumulate))
        if not accumulate:
            for idle in self.local[len(calls) :]:
                idle.clear_gradients()
        return join(self._run(calls))

    def read_gradients(self) -> Arrays:
        """The sum over all replicas. Looking leaves their buffers, and so the run, as they are."""
        total = self.first.read_gradients()
        if not self._is_summed:
            for replica in self.local[1:]:
                for name, gradient in replica.read_gradients().items():
                    total[name] += gradient
            for gradient in total.values():
                self._ranks.add_up(gradient, "reading gradients")
        return total

    def sum_gradients(self) -> None:
        """Gives every replica the gradient of the whole batch, for its update."""
        if self.count > 1 and self.trainable:
            if direct_sum := self._direct_sum:
                self._gather(None)  # devices would wait for ever for a rank that has left
                direct_sum()
            else:
                self._sum_on_host()
        self._is_summed = True

    def write_state(self, state: Mapping[str, Arrays]) -> None:
        for replica in self.local:
            replica.write_state(state)

    @cached_property
    def _direct_sum(self) -> Callable[[], None] | None:
        return self.first.direct_sum(self.local, self._ranks.rank, self._gather)

    def _sum_on_host(self) -> None:
        with ExitStack() as stack:
            total, *others = (stack.enter_context(r.gradients_on_host()) for r in self.local)
            for other in others:
                total += other
            self._ranks.add_up(total, "summing gradients")
            for other in others:
                other[...] = total

    def _deal(self, inputs: Arrays) -> list[tuple[Replica, Arrays]]:
        """The replicas that get samples, which are the first ones, each with its slice."""
        count = len(next(iter(inputs.values()), ()))
        if count and len(self.local) == 1:
            return [(self.first, inputs)]
        return [
            (replica, {name: array[rows] for name, array in inputs.items()})
            for replica, rows in zip(self.local[:count], cut(count, len(self.local)), strict=False)
        ]

    def _run(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        if len(calls) < 2 or not self.first.runs_apart:
            return [call() for call in calls]
        with ThreadPoolExecutor(len(calls), thread_name_prefix="session-device") as pool:
            return [running.result() for running in [pool.submit(call) for call in calls]]


def join(parts: Iterable[Arrays]) -> Arrays:
    """Consecutive slices of the same named arrays, as one. Empty parts are passed over."""
    filled = [part for part in parts if part]
    if len(filled) < 2:
        return filled[0] if filled else {}
    return {name: np.concatenate([part[name] for part in filled]) for name in filled[0]}


def place(binding: Binding, ranks: Ranks) -> Replicas:
    """The replicas for `binding`, with their parameters still to be written."""
    config = binding.config
    contexts = (config.context,) if isinstance(config.context, str) else config.context
    _check_list(contexts)
    if len(contexts) * ranks.size > 1:
        binding.require_separable()
    local = [
        Replica(
            binding.graph,
            binding.parameter_shapes,
            fixed=binding.fixed,
            input_grads=config.input_grads,
            backend=select_backend(
                context,
                config.backend,
                config.dtype,
                frozen_dtype=config.frozen_dtype,
                tf32=config.tf32,
                cuda_graph=config.cuda_graph,
                local_rank=ranks.local_rank,
            ),
        )
        for context in contexts
    ]
    traits = {
        "number of contexts": len(contexts),
        "dtype": config.dtype,
        "network": zlib.crc32(repr(binding.parameter_shapes).encode()),
        "fixed_params": sorted(binding.fixed),
        "kind of device": zlib.crc32(local[0].gradient_layout().encode()),
    }
    everyones = ranks.gather(traits, "setting up a session")
    for trait in traits:
        if odd := [rank for rank, its in enumerate(everyones) if its[trait] != everyones[0][trait]]:
            raise ConfigError(
                f"Ranks 0 and {odd[0]} differ in their {trait}. The ranks of a job train one "
                "model together, so give them all the same."
            )
    return Replicas(local, ranks, binding.adapting)


def _check_list(contexts: tuple[str, ...]) -> None:
    devices = [parse_context(context) for context in contexts]
    kinds = {kind for kind, _ in devices}
    if len(contexts) > 1 and (len(kinds) > 1 or "auto" in kinds):
        raise DeviceError(
            f"context: the devices of a list must be all 'cpu:N' or all 'gpu:N', not "
            f"{list(contexts)}."
        )
    numbered = Counter(f"{kind}:{index or 0}" for kind, index in devices)
    if repeated := [name for name, uses in numbered.items() if uses > 1]:
        raise DeviceError(f"context: lists {repeated[0]!r} twice. Give each device its own number.")
