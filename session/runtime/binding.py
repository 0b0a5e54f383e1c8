"""A graph and a `Config`, checked against each other."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from session.base.patterns import match_rules
from session.config import Config
from session.errors import ConfigError, GraphError, did_you_mean
from session.graph.op import Constant, Parameter, Shape, Variable
from session.graph.ops.arithmetic import Add, Divide, Multiply, ScalarAffine
from session.graph.ops.loss import Loss, SoftmaxOutput
from session.graph.ops.norm import BatchNorm
from session.graph.symbol import Graph, Symbol
from session.metrics.predictions import Objective


class Binding:
    """All that follows from a graph and a `Config` before any array exists."""

    def __init__(self, graph: Graph, config: Config) -> None:
        if not isinstance(config, Config):
            raise ConfigError(f"Expected a Config, but got a {type(config).__name__}.")
        _check_names(graph, config)
        self.graph = graph
        self.config = config
        self.shapes = graph.infer_shapes(config.data)
        self.parameter_shapes = {name: self.shapes[name] for name in graph.parameters}
        self.statistics = frozenset(n for n, p in graph.parameters.items() if p.is_statistic)
        self.fixed = frozenset(match_rules("fixed_params", config.fixed_params, graph.parameters))
        self.initializer_rules = match_rules(
            "initializers", config.initializers, graph.parameters, exact_only=self.statistics
        )
        self.outputs = tuple(output.name for output in graph.outputs)
        self.objectives = {
            node.name: Objective(node.op, node.inputs[1].name if node.op.slots else "y")
            for node in graph.nodes
            if isinstance(node.op, Loss)
        }
        self.adapting = tuple(self._adapting_statistics())
        self._combined_losses = self._losses_in_arithmetic()
        self._needs: dict[tuple[str, ...], tuple[str, ...]] = {}

    def changed(self, changes: Mapping[str, Any]) -> "Binding":
        """The binding for other settings, under which every parameter must keep its shape."""
        binding = Binding(self.graph, Config.model_validate({**dict(self.config), **changes}))
        for name, shape in binding.parameter_shapes.items():
            if shape != self.parameter_shapes[name]:
                raise ConfigError(
                    f"data: with {binding.config.data}, {name} would have shape {shape} instead "
                    f"of {self.parameter_shapes[name]}. That needs a new Session."
                )
        return binding

    def runs_like(self, other: "Binding") -> bool:
        """Whether the engine of one serves the other too."""
        fields = ("data", "context", "backend", "dtype", "tf32", "cuda_graph", "input_grads")
        return self.fixed == other.fixed and all(
            getattr(self.config, name) == getattr(other.config, name)
            for name in (*fields, "frozen_dtype")
        )

    @property
    def host_dtype(self) -> str:
        """The type of the arrays that go in and come out."""
        return "float64" if self.config.dtype == "float64" else "float32"

    @property
    def batch_size(self) -> int:
        return next(iter(self.config.data.values()))[0]

    @property
    def usual_label(self) -> str | None:
        """The label for an output that has no loss, unless there are several to choose from."""
        labels = self.graph.labels or ("y",)
        return labels[0] if len(labels) == 1 else None

    def inputs_for(self, nodes: tuple[str, ...]) -> tuple[str, ...]:
        """The inputs from which inference computes `nodes`."""
        if nodes not in self._needs:
            for name in nodes:
                if isinstance(self.graph[name].op, Variable) and name not in self.graph.inputs:
                    raise ConfigError(f"{name!r} is a parameter or a label, and not an output.")
            needed = {node.name for node in self.graph.needed_for(nodes)}
            self._needs[nodes] = tuple(name for name in self.graph.inputs if name in needed)
        return self._needs[nodes]

    def training_inputs(self) -> tuple[str, ...]:
        """The inputs and the labels."""
        declared = (*self.config.data, *self.config.labels)
        if self._combined_losses:
            raise GraphError(
                f"{self._combined_losses[0]}: a loss layer gives predictions, so + and * on it do "
                "not change the loss. Give Session a list of the losses, and scale one by weight=."
            )
        for output, objective in self.objectives.items():
            # Class numbers index memory, so they must come straight from a checked batch.
            is_softmax = isinstance(objective.loss, SoftmaxOutput)
            if is_softmax and objective.label not in self.graph.labels:
                raise GraphError(
                    f"{output}: its label is computed by {objective.label!r}. Give it a variable."
                )
        if missing := [name for name in self.graph.labels if name not in declared]:
            raise ConfigError(
                f"labels: training needs {missing[0]!r}, which the Config leaves out. "
                f"Give it labels={list(self.graph.labels)}."
            )
        return declared

    def require_separable(self) -> None:
        """Refuses a network whose results on slices of a batch do not join into the batch's."""
        remedy = (
            "so devices cannot share a batch. Keep the samples apart along the first axis, as "
            "reshape(x, (0, -1)) does, or use one device."
        )
        doubled = {name: _doubled(shape) for name, shape in self.config.data.items()}
        try:
            self.graph.infer_shapes(doubled)
        except GraphError as error:
            raise GraphError(f"The network fits one batch size, {remedy} ({error})") from None
        by_sample = set(self.graph.inputs)
        for node in self.graph.nodes:
            if any(source.name in by_sample for source in node.inputs):
                if not self.keeps_samples_apart(node, by_sample):
                    raise GraphError(f"{node.name}: mixes the samples of a batch, {remedy}")
                by_sample.add(node.name)

    def keeps_samples_apart(self, node: Symbol, by_sample: Collection[str]) -> bool:
        """Whether a sample's rows of the result need only its own rows of the inputs `by_sample`.

        Broadcasting can pair every sample with every other, which shows in a larger batch's shapes.
        """
        if node.op.mixes_samples(self.shapes[node.inputs[0].name]):
            return False
        shapes = (
            _doubled(self.shapes[x.name]) if x.name in by_sample else self.shapes[x.name]
            for x in node.inputs
        )
        try:
            return node.op.shape(*shapes) == _doubled(self.shapes[node.name])
        except GraphError:
            return False

    def _losses_in_arithmetic(self) -> list[str]:
        """The losses written as in `a + 0.3 * b`. One that is an output too is a prediction."""
        return [
            source.name
            for node in self.graph.nodes
            if isinstance(node.op, Add | Multiply | Divide | ScalarAffine)
            for source in node.inputs
            if source.name in self.objectives and source.name not in self.outputs
        ]

    def _adapting_statistics(self) -> Iterator[str]:
        for node in self.graph.nodes:
            if isinstance(node.op, BatchNorm):
                mean, variance = (source.name for source in node.inputs[3:])
                if (mean in self.fixed) != (variance in self.fixed):
                    raise ConfigError(
                        f"fixed_params: fixes only one of {mean!r} and {variance!r}. A batch norm "
                        "keeps both or adapts both, so fix both or neither."
                    )
                if mean not in self.fixed and not node.op.use_global_stats:
                    yield from (mean, variance)


def _doubled(shape: Shape) -> Shape:
    return (2 * shape[0], *shape[1:])


def _check_names(graph: Graph, config: Config) -> None:
    for output in graph.outputs:
        if isinstance(output.op, Parameter | Constant) and output.op.size:
            raise GraphError(f"{output.name}: a {output.op.kind} by itself cannot be an output.")
    for name in config.data:
        if name not in graph.inputs and name not in graph.labels:
            hint = did_you_mean(name, graph.inputs)
            raise ConfigError(f"data: the network has no input {name!r}.{hint}")
    for name in config.labels:
        if name not in graph.labels:
            hint = did_you_mean(name, graph.labels) or " It has no loss, such as softmax_output."
            if name in graph.inputs:
                hint = " What a loss of your own reads is an input, so give its shape in data."
            raise ConfigError(f"labels: no loss of the network has the label {name!r}.{hint}")
    for name in graph.inputs:
        if name not in config.data:
            raise ConfigError(f"data: the network's input {name!r} has no shape. Add it to data.")
    for name in config.input_grads:
        if name not in graph.inputs:
            raise ConfigError(f"input_grads: {name!r} is a label, which has no gradient.")
