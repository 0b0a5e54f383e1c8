"""What a backbone gives, and the cache that keeps it."""

import numpy as np
import pytest
from PIL import Image

from experiments.probing.cache import LIMIT_VARIABLE, FeatureCache
from experiments.probing.features import Extractor
from session import Config, Session, data
from session.data import Preprocessing
from session.errors import ConfigError, WeightsError
from session.graph.symbol import Graph
from tests.automatic.making import IMAGENET, SIDE, write_backbone
from zoo.backbones import backbone_of
from zoo.structure.identity import family_of
from zoo.weights.opening import open_weights

INPUT = Preprocessing((SIDE, SIDE), **IMAGENET)


def pictures_of(images):
    return data.from_arrays(images, np.arange(len(images)) % 2)


def random_images(count, seed=0, side=SIDE):
    return np.random.default_rng(seed).integers(0, 256, (count, 3, side, side), np.uint8)


def block_outputs(path, images, numbers):
    """Those of the network as it was saved, fed as it was trained."""
    session = Session.load(path, backend="reference")
    graph = open_weights(path).graph
    blocks = family_of(graph).blocks(Graph.of(graph))
    transforms = session.info.preprocessing.transforms()
    (batch,) = data.Loader(pictures_of(images), len(images), transforms=transforms)
    return session.forward_only({"x": batch["x"]}, [blocks[n].name for n in numbers])


def test_a_resnet_gives_the_statistics_of_each_stage_whatever_the_shared_input(backbones):
    images = random_images(3)
    maps = [np.maximum(x, 0) for x in block_outputs(backbones["other"], images, [2, 5, 8])]
    averages = [part for x in maps for part in (x.mean((2, 3)), x.std((2, 3)))]
    middles = [slice(x.shape[2] // 4, 3 * x.shape[2] // 4) for x in maps]
    centres = [x[:, :, at, at].mean((2, 3)) for x, at in zip(maps, middles, strict=True)]
    expected = np.concatenate([*averages, *(x.max((2, 3)) for x in maps), *centres], axis=1)
    found = Extractor(backbone_of(open_weights(backbones["other"]), INPUT))
    np.testing.assert_allclose(found.features(pictures_of(images)), expected, atol=2e-3)


def test_a_transformer_gives_those_of_its_standardised_tokens(tmp_path):
    path = write_backbone(tmp_path / "vit.params", "vit_tiny", side=64)
    images = random_images(3, side=64)
    backbone = backbone_of(open_weights(path), Preprocessing((64, 64), **IMAGENET))
    found = Extractor(backbone).features(pictures_of(images)).reshape(3, 20, 192)
    for depth, x in enumerate(block_outputs(path, images, [2, 5, 8, 11])):
        x = (x - x.mean(2, keepdims=True)) / x.std(2, keepdims=True)
        np.testing.assert_allclose(found[:, 3 * depth], x[:, 0], atol=2e-3)
        if depth < 3:  # the classifier's last block has only its class token
            parts = found[:, [3 * depth + 1, 3 * depth + 2, 12 + depth, 16 + depth]]
            statistics = [of(x[:, 1:], axis=1) for of in (np.mean, np.std, np.max)]
            centre = x[:, 1:].reshape(3, 4, 4, -1)[:, 1:3, 1:3].mean((1, 2))
            expected = np.stack([*statistics, centre], 1)
            np.testing.assert_allclose(parts, expected, atol=2e-3)


@pytest.mark.parametrize("patch_size, side", [(8, 32), (10, 34), (10, 35), (24, 48)])
def test_other_patches_give_the_features_of_a_picture_whose_patches_pillow_resized(
    tmp_path, patch_size, side
):
    weights = open_weights(write_backbone(tmp_path / "vit.params", "vit_tiny"))
    images = np.random.default_rng(0).standard_normal((2, 3, side, side), np.float32)
    count = -(-side // patch_size)
    before = (count * patch_size - side + 1) // 2
    padded = np.pad(images, [(0, 0), (0, 0), *[(before, count * patch_size - side - before)] * 2])
    patches = padded.reshape(2, 3, count, patch_size, count, patch_size).swapaxes(3, 4)
    resized = [
        Image.fromarray(patch).resize((16, 16), Image.Resampling.BICUBIC)
        for patch in patches.reshape(-1, patch_size, patch_size)
    ]
    whole = np.reshape(resized, (2, 3, count, count, 16, 16)).swapaxes(3, 4)

    def features(x, patch_size):
        backbone = backbone_of(weights, Preprocessing(x.shape[2:], **IMAGENET), patch_size)
        session = Session(backbone.graph.outputs, Config({"x": x.shape}))
        session.set_params(backbone.arrays)
        return session.forward_only({"x": x})[0]

    expected = features(whole.reshape(2, 3, 16 * count, 16 * count), None)
    np.testing.assert_allclose(features(images, patch_size), expected, atol=2e-3)


def test_patches_that_cannot_be_are_refused(backbones, transformer):
    with pytest.raises(WeightsError, match=r"seeing\.params: is no transformer"):
        backbone_of(open_weights(backbones["seeing"]), INPUT, 10)
    for patch_size in (0, 7, 33):
        with pytest.raises(WeightsError, match=f"can become 8 to 32, not {patch_size}"):
            backbone_of(open_weights(transformer), INPUT, patch_size)


def features_and_batch_count(extractor, images):
    batches = []
    rows = extractor.features(pictures_of(images), goes_on=lambda p: not batches.append(p))
    return rows, len(batches)


@pytest.mark.parametrize("frozen_dtype", ["float32", "auto"])
def test_only_new_pictures_are_computed_and_no_bit_depends_on_that(
    backbones, monkeypatch, frozen_dtype
):
    backbone = backbone_of(open_weights(backbones["seeing"]), INPUT)

    def features(images):
        extractor = Extractor(backbone, frozen_dtype=frozen_dtype, batch_size=4)
        return features_and_batch_count(extractor, images)

    old, new = random_images(22), random_images(3, seed=1)
    assert [features(old)[1], features(old[::-1])[1]] == [6, 0]
    mixed = np.insert(old, [0, 7, 22], new, axis=0)
    warm, batches = features(mixed)
    monkeypatch.setenv(LIMIT_VARIABLE, "0")
    cold, all_batches = features(mixed)
    assert (batches, all_batches) == (1, 7)
    np.testing.assert_array_equal(warm, cold)


@pytest.mark.parametrize(
    "frozen_dtype", ["int16", "int8", pytest.param("bfloat16", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("kind", ["convolutional", "transformer"])
def test_a_few_pictures_are_one_batch_with_the_bits_that_many_would_give(
    backbones, transformer, monkeypatch, kind, frozen_dtype
):
    monkeypatch.setenv(LIMIT_VARIABLE, "0")
    weights = open_weights(transformer if kind == "transformer" else backbones["seeing"])
    extractor = Extractor(backbone_of(weights, INPUT), frozen_dtype=frozen_dtype)
    images = random_images(17)
    many, batches = features_and_batch_count(extractor, images)
    assert batches == 5
    for count in (1, 3, 10, 16):
        few, batches = features_and_batch_count(extractor, images[:count])
        assert batches == 1
        np.testing.assert_array_equal(few, many[:count])


def test_other_weights_or_another_input_do_not_share_features(backbones):
    seeing, other = (open_weights(backbones[name]) for name in ("seeing", "blind"))
    padded = INPUT.model_copy(update={"fit": "pad"})
    pairs = [(seeing, INPUT), (other, INPUT), (seeing, padded), (seeing, INPUT)]
    assert len({backbone_of(*pair).identity for pair in pairs}) == 3


def test_the_cache_keeps_to_its_limit_by_dropping_what_was_used_longest_ago(monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "1MB")
    cache, keys = FeatureCache(), [bytes([number]) for number in range(30)]
    for key in keys:
        cache.put({key: key * 100_000})
        assert cache.get(keys[:1]) == {keys[0]: keys[0] * 100_000}
    assert list(cache.get(keys)) == [keys[0], *keys[-9:]]
    assert cache.path.stat().st_size < 1_100_000


def test_a_damaged_cache_or_a_mistyped_limit_is_named(monkeypatch):
    cache = FeatureCache()
    cache.put({b"key": b"row"})
    cache.path.write_bytes(b"not a database" * 100)
    with pytest.raises(ConfigError, match=r"features\.sqlite: .*cache features --clear"):
        cache.get([b"key"])
    monkeypatch.setenv(LIMIT_VARIABLE, "plenty")
    with pytest.raises(ConfigError, match="is 'plenty'"):
        FeatureCache()
