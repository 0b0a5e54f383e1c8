import re
import shutil
from xml.etree import ElementTree

import pytest
from PIL import Image

from session import Config, Session, layers
from session.diagnostics.plot import plot_network
from session.errors import ConfigError, FormatError

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
DATA = {"x": (4, 1, 8, 8)}
FIXED = ["stem.*", "*.gamma", "*.beta"]


def network(head="head"):
    x = layers.conv2d(layers.variable("x"), 2, 3, stride=2, name="stem")
    y = layers.relu(layers.batch_norm(x, name="norm"), name="act")
    return layers.softmax_output(layers.dense(x + y, 5, name=head), layers.variable("y"), name="p")


def texts(svg):
    return [text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")]


def test_the_text_form_has_shapes_branches_and_fixed_layers():
    lines = str(plot_network(network(), DATA, fixed_params=FIXED)).splitlines()
    assert [re.split(" {2,}", line) for line in lines] == [
        ["layer", "kind", "output", "weights", "from", "state"],
        ["x", "input", "4x1x8x8"],
        ["stem", "conv 3x3, 2 filters, stride 2", "4x2x3x3", "20", "fixed"],
        ["norm", "batch_norm", "4x2x3x3", "4", "fixed gamma, beta"],
        ["act", "relu", "4x2x3x3"],
        ["add0", "add", "4x2x3x3", "stem, act"],
        ["head", "dense 5", "4x5", "95"],
        ["y", "label", "4"],
        ["p", "softmax_output", "4x5", "head, y"],
    ]


def test_a_session_brings_its_shapes_and_fixed_parameters():
    session = Session(network(), Config(data=DATA, labels=["y"], fixed_params=FIXED))
    assert str(plot_network(session)) == str(plot_network(network(), DATA, fixed_params=FIXED))


def test_a_bare_symbol_is_drawn_without_shapes():
    assert str(plot_network(network())).splitlines()[0].split() == ["layer", "kind", "from"]


@needs_graphviz
def test_a_notebook_and_a_file_get_the_picture(tmp_path):
    name = '<b>"a" & \\N\n'
    plot = plot_network(network(name), DATA, fixed_params=FIXED)
    svg = plot._repr_svg_()
    assert {"4x2x3x3", "fixed", "fixed gamma, beta", '<b>"a" & \\\\N\\n'} <= set(texts(svg))
    assert (svg.count('class="edge"'), svg.count("stroke-dasharray")) == (8, 2)
    assert plot.save(tmp_path / "net.svg").read_text() == svg
    with Image.open(plot.save(tmp_path / "net.png")) as picture:
        assert picture.height > picture.width > 100


def test_without_graphviz_the_text_form_stands_in(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PATH", str(tmp_path))
    plot = plot_network(network(), DATA)
    assert plot._repr_svg_() is None
    assert plot.save(tmp_path / "net.png") == tmp_path / "net.png.txt"
    assert (tmp_path / "net.png.txt").read_text() == f"{plot!r}\n"
    assert "install graphviz" in caplog.text
    assert plot.save(tmp_path / "net.dot").read_text().startswith("digraph")


def test_mistakes_are_named(tmp_path):
    with pytest.raises(ConfigError, match="Did you mean 'stem.weight'"):
        plot_network(network(), fixed_params=["stem.wieght"])
    with pytest.raises(ConfigError, match=r"for each of the inputs \['x'\]"):
        plot_network(network(), {"data": (4, 1, 8, 8)})
    with pytest.raises(FormatError, match="ends in .svg, .png, .pdf"):
        plot_network(network()).save(tmp_path / "net.jpg")
