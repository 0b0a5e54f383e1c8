"""Runs one step of a network on a backend, and compares results."""

import numpy as np

from session.backends.reference.backend import ReferenceBackend
from session.graph.ops.loss import Loss, SoftmaxOutput
from session.graph.symbol import Graph
from session.runtime.replica import Replica


class Trial:
    """A network with seeded random inputs, parameters and output gradients."""

    def __init__(self, net, shapes, *, fixed=(), seed=0):
        rng = np.random.default_rng(seed)
        self.graph, self.fixed = Graph.of(net), frozenset(fixed)
        self.shapes = self.graph.infer_shapes(shapes)

        def normal(name):
            return rng.standard_normal(self.shapes[name]).astype(np.float32)

        self.inputs = {name: normal(name) for name in (*self.graph.inputs, *self.graph.labels)}
        for node in self.graph.nodes:
            if isinstance(node.op, SoftmaxOutput):
                samples, classes = self.shapes[node.name]
                self.inputs[node.inputs[1].name] = rng.integers(classes, size=samples)
        self.parameters = {}
        for name, parameter in self.graph.parameters.items():
            values = normal(name)
            if parameter.slot == "weight":
                values /= np.sqrt(np.float32(values[0].size))
            elif parameter.slot == "gamma":
                # A gamma near 0 leaves a channel almost constant, which float32 cannot normalise.
                values += np.float32(0.5) * np.sign(values)
            elif parameter.slot == "running_var":
                values = 0.5 + abs(values)
            self.parameters[name] = values
        self.output_grads = {
            output.name: normal(output.name)
            for output in self.graph.outputs
            if not isinstance(output.op, Loss)
        }

    def replica(self, backend):
        replica = Replica(
            self.graph,
            self.shapes,
            fixed=self.fixed,
            input_grads=self.graph.inputs,
            backend=backend,
        )
        replica.write(self.parameters)
        return replica

    def run(self, backend):
        """Everything that inference and a training step give, by name."""
        replica, names = self.replica(backend), [output.name for output in self.graph.outputs]
        inferred = replica.infer(self.inputs, names)
        trained = replica.forward(self.inputs, noise_key=(1, 2))
        replica.commit_statistics()
        gradients = replica.backward(self.output_grads, accumulate=False) | replica.read_gradients()
        return {
            **{f"inferred {name}": values for name, values in zip(names, inferred, strict=True)},
            **{f"trained {name}": values for name, values in zip(names, trained, strict=True)},
            **{f"gradient {name}": values for name, values in gradients.items()},
            **replica.read(),
        }

    def expected(self):
        return self.run(ReferenceBackend("float64"))


def assert_close(found, expected, floor=1e-6):
    """Within 1e-4 of each array's largest value. `floor` is for arrays that should be all zero."""
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert found[name].shape == values.shape, name
        error = np.abs(found[name] - values).max()
        assert error <= max(1e-4 * np.abs(values).max(), floor), (name, error, np.abs(values).max())
