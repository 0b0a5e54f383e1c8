"""DINOv2 and ViT, against what record_transformers.py saw of timm, torchvision and Transformers."""

import json
from dataclasses import replace

import numpy as np
import pytest

import zoo
from session import Config, Session, layers
from session.errors import GraphError, WeightsError
from session.formats.safetensors import write_safetensors
from session.graph.ops.tokens import PositionedTokens
from session.graph.symbol import Graph
from session.models.session import load_arrays
from tests.fixtures.zoo import formula
from tests.fixtures.zoo.record_transformers import HUB_SIZES, TIMM_NAMES, noise
from tests.zoo.support import (
    TRANSFORMERS,
    assembled,
    assert_close,
    build,
    formula_weights,
    outputs,
    session_for,
    write_own,
)
from zoo.assembly import assemble
from zoo.families.transformers.namings import unpack
from zoo.families.transformers.networks import MEMBERS, Transformer
from zoo.positions import position_table
from zoo.structure.identity import eps_values, family_of, zoo_names
from zoo.weights.export import timm_arguments, to_timm
from zoo.weights.opening import Pretrained, open_weights

CASES = TRANSFORMERS["cases"]
IMAGENET_MEAN = (0.485, 0.456, 0.406)


def arrays_of(name):
    shapes = CASES[name]["shapes"]
    return formula.weights(list(shapes), list(shapes.values()))


def write(folder, name, arrays=None, **settings):
    if config := CASES[name]["config"]:
        (folder / "config.json").write_text(json.dumps(config | settings))
    write_safetensors(folder / "model.safetensors", arrays or arrays_of(name))
    return folder


def images_of(name):
    return noise((2, 3, *CASES[name]["size"]))


def assert_computes(folder, name):
    assert_close(outputs(assembled(folder), images_of(name)), CASES[name]["output"])


@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients_are_those_of_the_library(tmp_path, name):
    assembly, images, arrays = assembled(write(tmp_path, name)), images_of(name), arrays_of(name)
    session = session_for(assembly.logits, images)
    load_arrays(session, assembly.arrays, source=name)
    (output,) = session.forward_train({"x": images})
    assert_close(output, CASES[name]["output"])

    session.backward([noise(output.shape, 1) / len(images)])
    by_value = {assembly.arrays[key].tobytes(): grad for key, grad in session.get_grads().items()}
    found = []
    for key in CASES[name]["gradients"]:
        parts = unpack({key: arrays[key]}), unpack({key: noise(arrays[key].shape, 2)})
        found.append(sum(np.vdot(by_value[parts[0][k].tobytes()], parts[1][k]) for k in parts[0]))
    assert len(found) > 25
    expected = np.array(list(CASES[name]["gradients"].values()))
    assert found == pytest.approx(expected, rel=1e-3, abs=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", [name for name in CASES if "saved" in CASES[name]])
def test_transformers_files_have_other_names_than_its_modules(tmp_path, name):
    arrays = {CASES[name]["saved"][key]: array for key, array in arrays_of(name).items()}
    assert arrays.keys() != arrays_of(name).keys()
    assert_computes(write(tmp_path, name, arrays), name)


@pytest.mark.parametrize(
    ("name", "renamings"),
    [
        ("torchvision_vit", {"mlp.0": "mlp.linear_1", "mlp.3": "mlp.linear_2"}),
        ("torchvision_vit", {"heads.head": "heads"}),
        ("transformers_dinov2", {}),
        ("timm_dinov2", {}),
    ],
)
def test_other_spellings_and_prefixes_are_read(tmp_path, name, renamings):
    arrays = {f"module.{key}": array for key, array in arrays_of(name).items()}
    for old, new in renamings.items():
        arrays = {key.replace(old, new): array for key, array in arrays.items()}
    assert_computes(write(tmp_path, name, arrays), name)


def test_metas_own_files_are_not_antialiased(tmp_path):
    arrays = arrays_of("timm_dinov2") | {"mask_token": noise((1, 24))}
    graph = open_weights(write(tmp_path, "timm_dinov2", arrays)).graph
    assert position_table(graph).resampling == PositionedTokens(antialias=False)


def test_a_head_of_several_layers_still_reads_the_mean(tmp_path):
    arrays = {k: a for k, a in arrays_of("transformers_dinov2").items() if "classifier" not in k}
    arrays |= {"classifier.0.weight": noise((7, 48)), "classifier.2.weight": noise((3, 7))}
    assembly = assembled(write(tmp_path, "transformers_dinov2", arrays), classes=["a", "b"])
    shapes = Graph.of(assembly.logits).infer_shapes({"x": (1, 3, 8, 8)})
    assert shapes["output.weight"] == (2, 48)


@pytest.mark.parametrize(
    ("name", "key", "shape", "cause"),
    [
        ("timm_vit_bare", "reg_token", (1, 4, 192), r"registers \(reg_token\)"),
        ("timm_vit_bare", "dist_token", (1, 1, 192), "a distillation token"),
        ("timm_vit_bare", "fc_norm.weight", (192,), "average pooling"),
        ("timm_vit_bare", "attn_pool.latent", (1, 1, 192), "attention pooling"),
        ("timm_vit_bare", "norm_pre.weight", (192,), "a norm before its first block"),
        ("timm_vit_bare", "blocks.0.attn.q_norm.weight", (64,), "norms on its queries"),
        ("timm_vit_bare", "blocks.0.mlp.fc1.weight", (1536, 192), "a SwiGLU"),
        ("timm_vit_bare", "pos_embed", (1, 25, 192), "25 positions that are not"),
        ("timm_vit_bare", "cls_token", None, "no class token"),
        ("timm_vit_bare", "blocks.1.gamma_1", (192,), "blocks.1.gamma_1 has no place"),
        ("timm_vit_bare", "blocks.1.norm2.bias", None, "blocks.1.norm2.bias is missing"),
        ("torchvision_vit", "heads.pre_logits.weight", (128, 128), "a tanh layer"),
        ("transformers_dinov2", "dinov2.embeddings.register_tokens", (1, 4, 24), "registers"),
    ],
)
def test_variants_are_refused_by_their_arrays(tmp_path, name, key, shape, cause):
    arrays = {other: array for other, array in arrays_of(name).items() if other != key}
    write(tmp_path, name, arrays | ({key: noise(shape)} if shape else {}))
    with pytest.raises(WeightsError, match=cause):
        assembled(tmp_path)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("transformers_vit", {"hidden_act": "gelu_new"}, "hidden_act 'gelu_new'"),
        ("transformers_vit", {"model_type": "deit"}, "model_type 'deit'"),
        ("transformers_vit", {"num_attention_heads": 5}, "5 heads of attention, which do not"),
        ("transformers_vit", {"layer_norm_eps": "small"}, "eps 'small'"),
        ("transformers_vit", {"image_size": [4, 100]}, "a square grid"),
        ("transformers_vit", {"hidden_size": 48}, "how many heads of attention a width of 24"),
        ("transformers_dinov2", {"use_swiglu_ffn": True}, "use_swiglu_ffn True"),
        ("timm_vit", {"global_pool": "avg"}, "global_pool 'avg'"),
        ("timm_vit", {"model_args": {"act_layer": "quick_gelu"}}, "act_layer 'quick_gelu'"),
        ("timm_dinov2", {"architecture": "vit_small_patch14_reg4_dinov2"}, "reg4"),
    ],
)
def test_variants_are_refused_by_their_settings(tmp_path, name, settings, cause):
    with pytest.raises(WeightsError, match=cause):
        assembled(write(tmp_path, name, **settings))


@pytest.mark.parametrize(
    ("name", "stored", "expected"),
    [
        ("timm_vit_bare", None, (20, (0.5,), 0.9, "bicubic")),
        ("torchvision_vit", None, (20, IMAGENET_MEAN, 0.875, "bilinear")),
        ("transformers_vit", None, (20, (0.5,), 1, "bilinear")),
        ("transformers_vit", {"size": 32}, (32, (0.5,), 1, "bilinear")),
        (
            "transformers_dinov2",
            {"size": {"shortest_edge": 500}, "crop_size": {"height": 400, "width": 400}},
            (400, (0.5,), 0.8, "bicubic"),
        ),
    ],
)
def test_preprocessing_is_that_of_whoever_saved_the_weights(tmp_path, name, stored, expected):
    if stored:
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(stored))
    found = open_weights(write(tmp_path, name)).preprocessing
    assert (found.size[0], found.mean, found.crop_fraction, found.interpolation) == expected


def test_a_picture_smaller_than_a_patch_is_refused():
    with pytest.raises(GraphError, match="features.0.patches: .*16"):
        session_for(build("vit_tiny"), noise((1, 3, 15, 40)))


@pytest.mark.parametrize("name", MEMBERS)
def test_members_have_timms_names_shapes_and_settings(name):
    graph, expected = Graph.of(build(name)), TRANSFORMERS["zoo"][name]
    shapes = graph.infer_shapes({"x": (1, 3, 224, 224)})
    zeros = {key: np.broadcast_to(np.float32(0), shapes[key]) for key in graph.parameters}
    architecture, state, _ = to_timm(graph, zeros)
    assert architecture == TIMM_NAMES[name]
    assert formula.digest({key: a.shape for key, a in state.items()}) == expected["digest"]
    assert graph["features.1.0.attention0"].op.heads == expected["heads"]
    assert eps_values(graph) == {expected["eps"]}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    "net",
    [*MEMBERS.values(), replace(MEMBERS["dinov2_small"], with_mean=True)],
    ids=[*MEMBERS, "with_mean"],
)
def test_no_reference_kernel_runs_on_the_cpu(net, training):
    # Two blocks are one of each kind.
    logits = layers.dense(replace(net, depth=2).features(layers.variable("x")), 10)
    output = layers.softmax_output(logits, layers.variable("y")) if training else logits
    config = Config(data={"x": (2, 3, 112, 84)}, labels=["y"] * training, context="cpu")
    assert [k for k in Session(output, config).plan().kernels if k.reference] == []


def small(**changes):
    net = replace(Transformer(4, 8, 4, 2, 16, 6, layer_scale=True), **changes)
    return layers.dense(net.features(layers.variable("x")), 3, name="output")


@pytest.mark.parametrize("family", ["dinov2", "vit"])
def test_the_stem_is_the_embedding_and_three_blocks(family):
    graph = Graph.of(small(layer_scale=family == "dinov2"))
    assert family_of(graph).name == family
    ends = [node.name for node in family_of(graph).blocks(graph)]
    assert ends == [f"features.1.{number}.add1" for number in range(4)]
    free = {*graph.parameters} - {*zoo.freeze(graph, "stem")}
    assert free == {
        n for n in graph.parameters if n.startswith(("features.1.3", "features.2", "o"))
    }


def test_a_member_keeps_its_name_whatever_its_table_and_pooling():
    net = replace(MEMBERS["dinov2_small"], grid=5, with_mean=True)
    net = replace(net, resampling=PositionedTokens(antialias=True))
    logits = layers.dense(net.features(layers.variable("x")), 3)
    assert zoo_names(logits) == ("dinov2_small",)
    with pytest.raises(WeightsError, match="timm has no architecture that computes what dinov2_s"):
        to_timm(logits, {})


@pytest.mark.parametrize(
    "theirs",
    [{"grid": 9}, {"grid": 3}, {"resampling": PositionedTokens(antialias=True)}],
    ids=str,
)
def test_load_weights_carries_another_table_over(tmp_path, theirs):
    images, session = noise((2, 3, 12, 20)), session_for(small(), noise((2, 3, 12, 20)))
    write_own(tmp_path / "net.params", small(**theirs), (3, 12, 20))
    zoo.load_weights(session, tmp_path / "net.params")
    expected = outputs(assembled(tmp_path / "net.params"), images)
    assert_close(session.forward_only({"x": images})[0], expected)


def test_load_weights_takes_the_body_of_a_classifier_that_reads_the_mean(tmp_path):
    arrays = write_own(tmp_path / "net.params", small(with_mean=True), (3, 12, 12))
    session = session_for(small(), noise((1, 3, 12, 12)))
    zoo.load_weights(session, tmp_path / "net.params", skip="output.*")
    for name, found in session.get_params().items():
        assert name.startswith("output") or np.array_equal(found, arrays[name])


def test_an_export_to_timm_reads_back_with_the_same_logits(tmp_path):
    net, images = build("vit_tiny", 3), noise((1, 3, 32, 80))
    arrays = formula_weights(net, images.shape[1:])
    session = session_for(net, images)
    session.set_params(arrays)
    write_safetensors(tmp_path / "model.safetensors", to_timm(net, arrays, images.shape[1:])[1])
    assembly = assembled(tmp_path, "vit_tiny")
    assert assembly.arrays["features.0.positions"].shape == (1, 25, 192)
    assert_close(outputs(assembly, images), session.forward_only({"x": images})[0])

    assert timm_arguments(net, (3, 32, 80)) == {"img_size": 80, "dynamic_img_size": True}
    assert timm_arguments(net, (3, 40, 40)) == {"img_size": 40}
    with pytest.raises(WeightsError, match="multiples of 16, and 40x80 is not"):
        timm_arguments(net, (3, 40, 80))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "member", "mean", "crop"),
    [
        ("facebook/dinov2-small", "dinov2_small", IMAGENET_MEAN, 0.875),
        ("google/vit-base-patch16-224", "vit_base", (0.5,) * 3, 1),
    ],
)
def test_hub_models_give_the_outputs_of_transformers(hub, name, member, mean, crop):
    assembly = assembled(name)
    found = assembly.preprocessing
    assert (assembly.name, found.size) == (member, (224, 224))
    assert (found.mean, found.crop_fraction) == (mean, crop)
    for size, expected in zip(HUB_SIZES[name], TRANSFORMERS["hub"][name], strict=True):
        assert_close(outputs(assembly, noise((1, 3, *size))), expected)


@pytest.mark.parametrize(("task", "width"), [("classes", 192), ("tags", 1536), ("number", 1536)])
def test_tags_and_numbers_read_the_mean_and_earlier_blocks_too(task, width):
    graph = Graph.of(zoo.build("vit_tiny", layers.variable("x"), num_classes=0))
    shapes = graph.infer_shapes({"x": (1, 3, 32, 32)})
    arrays = {name: np.zeros(shapes[name], np.float32) for name in graph.parameters}
    weights = Pretrained(
        "body", arrays, arrays, graph, names=("vit_tiny",), input_shape=(3, 32, 32)
    )
    network = assemble(None, weights, classes=["a"], task=task)
    assert Graph.of(network.logits).infer_shapes({"x": (1, 3, 32, 32)})[network.embedding] == (
        1,
        width,
    )
    assert set(Graph.of(network.logits).parameters) == {*arrays, *network.head}
    assert zoo_names(network.logits) == ("vit_tiny",)
