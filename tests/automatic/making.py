"""Small backbones with random weights, and pictures that even those can tell apart."""

import numpy as np
from PIL import Image

import zoo
from session import Config, ModelInfo, Session, layers
from session.data import Preprocessing

SIDE = 32
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def write_backbone(path, name="resnet20", seed=0, blind=False, side=SIDE, **pixels):
    """A blind one has no first weights, and gives the same features for every picture."""
    net = zoo.build(name, layers.variable("x"), num_classes=2)
    session = Session(net, Config(data={"x": (1, 3, side, side)}, seed=seed))
    if blind:
        first, weight = next(iter(session.get_params().items()))
        session.set_params({first: 0 * weight})
    preprocessing = Preprocessing((side, side), **(pixels or IMAGENET))
    session.save_state(path, ModelInfo(name, preprocessing=preprocessing))
    return str(path)


def picture(rng, colour, noise=60, size=(SIDE, SIDE)):
    """The colour, under blotches and grain."""
    blotches = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize(size[::-1])
    pixels = colour + noise * (np.asarray(blotches) / 128 - 1) + rng.normal(0, 8, (*size, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_classes(folder, counts, noise=60, seed=0):
    """`counts` has the number of pictures for each of red, green and blue that is wanted."""
    rng = np.random.default_rng(seed)
    for channel, (name, count) in enumerate(zip(("red", "green", "blue"), counts, strict=False)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            colour = 100 + 70 * np.eye(3)[channel]
            picture(rng, colour, noise).save(folder / name / f"{seed}-{number}.png")
    return folder


def write_parts(folder, train=(14, 14, 14), val=(6, 6, 6), noise=60):
    write_classes(folder / "train", train, noise)
    write_classes(folder / "val", val, noise, seed=1)
    return folder


def write_list(folder, heading, label_of, count=80):
    """Pictures of random colours, and a list whose labels follow from those."""
    rng, lines = np.random.default_rng(0), [f"file,{heading}"]
    folder.mkdir()
    for number in range(count):
        colour = rng.uniform(40, 215, 3)
        picture(rng, colour, noise=10).save(folder / f"{number}.png")
        lines.append(f"{number}.png,{label_of(colour)}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"
