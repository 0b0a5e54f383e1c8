"""Networks that no lone MXNet operator stands for."""

from session import layers
from session.graph.ops.activation import Clip
from session.graph.ops.arithmetic import ScalarAffine
from session.graph.ops.dropout import Dropout
from session.graph.ops.indexing import Pad
from session.graph.ops.linear import Conv
from session.graph.ops.loss import SoftmaxOutput
from session.graph.ops.pool import Pool
from session.graph.symbol import Graph, layer

#: Of the input "x", without the batch axis.
SAMPLE = (3, 6, 5)


def _networks():
    x, y = layers.variable("x"), layers.variable("y")
    conv = layers.conv2d(x, 4, (3, 2), padding=(1, 0), name="stage.0.conv")
    logits = layers.dense(layers.leaky_relu(layers.batch_norm(conv)), 3, name="output")
    shared = layer(Conv(4, (3, 2), padding=(1, 0)), layers.tanh(x), *conv.inputs[1:])
    gate = layers.sigmoid(layers.global_avg_pool(conv))
    border = layer(Pad(((0, 0), (0, 0), (2, 2), (2, 2))), x + -5)
    return {
        "our_defaults": layers.dense(layers.avg_pool(layers.max_pool(conv, 2), 2), 2, bias=False),
        "class_weights": layers.softmax_output(
            logits, y, smoothing=0.1, class_weights=[0.1, 1 / 3, 2e-7], weight=0.5
        ),
        "ignored_label": layer(SoftmaxOutput(ignore_label=0.0, mean_over_valid=True), logits, y),
        "loss_on_maps": layers.softmax_output(layers.global_avg_pool(conv), y),
        "two_losses": [
            layers.sigmoid_output(logits, y, weight=2),
            layers.squared_error(conv, layers.variable("z"), weight=0.25),
        ],
        "autoencoder": layers.squared_error(layers.conv2d(conv, 3, (1, 2), padding=(0, 1)), x),
        "scale_and_shift": layer(ScalarAffine(0.1, -3.0), x) * 1,
        "broadcast_gate": conv * gate + gate,
        "shared_weights": layers.concat(conv, shared, conv, axis=-1),
        "dropout": layer(Dropout(0.25, axes=(2, 3)), layers.dropout(conv, 0.5)),
        "open_clip": layer(Clip(float("-inf"), 0.5), x),
        "batch_folded": layers.reshape(x, (-1, 5)),
        "zero_border_max": layer(Pool("max", (3, 3), (1, 1)), border),
        "zero_border_avg": layer(Pool("avg", (2, 2), (1, 1), (1, 1), count_padding=False), border),
        "repeated_outputs": [x, logits, logits],
        "odd_names": layers.relu(layers.dense(x, 2, name='é "猫" \\ 1'), name="probabilities"),
    }


BUILT = {name: Graph.of(net) for name, net in _networks().items()}
