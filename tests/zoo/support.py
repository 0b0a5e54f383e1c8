import gzip
import json
import shutil
from pathlib import Path

import numpy as np

import zoo
from session import Config, Session, layers
from session.formats.container import write_file
from session.formats.safetensors import write_safetensors
from session.graph.symbol import Graph
from session.models.session import load_arrays
from session.weights.stored import Weights, save_weights
from tests.fixtures.zoo import formula
from zoo.assembly import assemble
from zoo.weights.opening import open_weights


def _recorded(library):
    packed = Path(formula.__file__).with_name(f"{library}.json.gz").read_bytes()
    return json.loads(gzip.decompress(packed))


TORCH, GLUON = _recorded("torch"), _recorded("gluon")
TRANSFORMERS = _recorded("transformers")
CONVNETS = _recorded("convnets")
CASES = TORCH["cases"] | GLUON["cases"]


def case_arrays(name, naming=None):
    case = CASES[name]
    keys = case["keys"][naming] if naming else next(iter(case["keys"].values()))
    return formula.weights(keys, case["shapes"])


def write_case(folder, name, naming=None, *, arrays=None, config=None):
    """The case as its library would save it."""
    arrays = case_arrays(name, naming) if arrays is None else arrays
    if config := config or CASES[name]["config"]:
        (folder / "config.json").write_text(json.dumps(config))
    if name in GLUON["cases"]:
        write_file(path := folder / "net.params", arrays)
    else:
        write_safetensors(path := folder / "model.safetensors", arrays)
    return path


def write_torch_case(folder, name):
    """The case as `torch.save` wrote it."""
    write_case(folder, name).unlink()
    saved = Path(formula.__file__).parents[1] / "torch" / f"{name}.pth"
    return shutil.copy(saved, folder / "pytorch_model.bin")


def write_shards(folder, name):
    """The case in two files and an index, which is returned."""
    write_case(folder, name).unlink()
    arrays = case_arrays(name, None)
    places = {key: f"model-{number % 2}.safetensors" for number, key in enumerate(arrays)}
    for shard in set(places.values()):
        write_safetensors(folder / shard, {k: arrays[k] for k in arrays if places[k] == shard})
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return index


def formula_weights(net, sample):
    graph = Graph.of(net)
    shapes = graph.infer_shapes({graph.inputs[0]: (1, *sample)})
    return formula.weights(list(graph.parameters), [shapes[name] for name in graph.parameters])


def write_own(path, net, sample, info=None):
    arrays = formula_weights(net, sample)
    save_weights(path, Weights(arrays, Graph.of(net), info))
    return arrays


def build(name, num_classes=10, **settings):
    return zoo.build(name, layers.variable("x"), num_classes=num_classes, **settings)


def session_for(net, images, name="x"):
    return Session(net, Config(data={name: images.shape}, backend="reference"))


def assembled(source, model=None, classes=None, named=False):
    return assemble(model, open_weights(source), classes=classes, named_classes=named)


def outputs(assembly, images):
    session = session_for(assembly.logits, images, assembly.input_name)
    load_arrays(
        session, assembly.arrays, skip=() if assembly.head_kept else assembly.head, source="test"
    )
    return session.forward_only({assembly.input_name: images})[0]


def softmax(logits):
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def assert_close(found, expected):
    expected = np.asarray(expected)
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()
