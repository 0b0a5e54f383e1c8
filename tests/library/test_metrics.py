import json
import math
from functools import partial

import numpy as np
import pytest

from session import Config, Session, evaluate, layers, metrics, optim
from session.errors import ConfigError, DataError
from tests.library import nets

# The guesses are 0, 1, 1, 2, 0.
SCORES = np.array([[7, 2, 1, 0], [1, 6, 3, 0], [3, 5, 2, 0], [1, 1, 8, 0], [5, 1, 4, 0]]) / 10
LABELS = np.array([0, 1, 0, 2, 2])


def measure(metric, output=SCORES, label=LABELS, parts=2):
    meter = metrics.Meter(metric)
    for rows in np.array_split(np.arange(len(output)), parts):
        meter.update({"y": np.asarray(label)[rows]}, [np.asarray(output)[rows]])
    return meter.results()


def test_running_values_are_mxnets(mxnet_fixtures):
    meter = metrics.Meter(metrics.Accuracy() + metrics.TopK(3) + metrics.CrossEntropy(), "val")
    for batch in json.loads((mxnet_fixtures / "metrics.json").read_text()):
        meter.update({"y": batch["labels"]}, [batch["probs"]])
        running = batch["running"]
        assert meter.results() == pytest.approx(
            {
                "val_acc": running["accuracy"],
                "val_top3": running["top_k_accuracy_3"],
                "val_ce": running["cross-entropy"],
            }
        )
    meter.reset()
    assert all(math.isnan(value) for value in meter.results().values())


def test_confusion_has_a_row_for_each_true_class():
    matrix = measure(metrics.Confusion())["confusion"]
    assert matrix.tolist() == [[1, 1, 0, 0], [0, 1, 0, 0], [1, 0, 1, 0], [0, 0, 0, 0]]


def test_f1_averages_over_the_classes_that_occur():
    assert measure(metrics.F1()) == pytest.approx({"f1": (1 / 2 + 2 / 3 + 2 / 3) / 3})


def test_a_tie_goes_to_the_lowest_index():
    both = metrics.Accuracy() + metrics.TopK(1) + metrics.TopK(2) + metrics.TopK(9)
    results = measure(both, np.full((4, 4), 0.25), [0, 1, 2, 3])
    assert results == {"acc": 0.25, "top1": 0.25, "top2": 0.5, "top9": 1}


@pytest.mark.parametrize("parts", [1, 2, 3])
def test_means_do_not_depend_on_the_batches(parts):
    metric = metrics.MSE() + metrics.Loss() + metrics.Norm() + metrics.Norm(1, name="l1")
    results = measure(metric, [[3, 4], [0, 0], [6, -8]], [[3, 3], [0, 2], [6, -7]], parts)
    assert results == pytest.approx({"mse": 1, "loss": 5 / 6, "norm": 5, "l1": 7})


def test_one_hot_labels_count_like_class_numbers():
    metric = metrics.Accuracy() + metrics.CrossEntropy()
    assert measure(metric, label=np.eye(4)[LABELS]) == pytest.approx(measure(metric))


def test_a_single_probability_is_a_yes_or_no():
    metric = metrics.Accuracy() + metrics.CrossEntropy()
    results = measure(metric, [[0.9], [0.4], [0.2]], [1, 1, 0])
    assert results == pytest.approx({"acc": 2 / 3, "ce": -math.log(0.9 * 0.4 * 0.8) / 3})


def test_nan_scores_never_pass_for_a_result():
    scores = SCORES.copy()
    scores[0] = np.nan
    metric = metrics.Accuracy() + metrics.TopK(2) + metrics.F1() + metrics.CrossEntropy()
    assert np.isnan(list(measure(metric + metrics.Confusion(), scores).values())).all()


def test_a_function_is_a_metric():
    metric = metrics.Custom(lambda output, label: (label.sum(), len(output)), name="mean_label")
    assert measure(metric) == {"mean_label": 1.0}


@pytest.mark.parametrize(
    ("metric", "options", "error", "message"),
    [
        (metrics.Accuracy(), {"label": [0, 4, 0, 0, 0]}, DataError, "sample 1 has the value 4"),
        (metrics.Accuracy(label="z"), {}, DataError, r"label 'z', but the batch has \['y'\]"),
        (metrics.MSE(), {}, DataError, r"shape \(3,\) does not fit an output of shape \(3, 4\)"),
        (metrics.CrossEntropy(), {"output": SCORES - 1}, DataError, "needs probabilities"),
        (metrics.Accuracy(output=1), {}, ConfigError, "output=1, but there are only 1"),
        (metrics.Accuracy(output="fc"), {}, ConfigError, "plain list has no output 'fc'"),
        (metrics.Custom(lambda output, label: 0.5), {}, ConfigError, r"\(sum, count\), not 0.5"),
        ([metrics.Accuracy()], {}, ConfigError, r"join several with \+"),
    ],
)
def test_a_misfit_is_refused(metric, options, error, message):
    with pytest.raises(error, match=message):
        measure(metric, **options)


def test_a_refused_batch_is_counted_by_no_metric():
    meter = metrics.Meter(metrics.Norm() + metrics.Accuracy())
    with pytest.raises(DataError):
        meter.update({"y": LABELS + 9}, [SCORES])
    assert math.isnan(meter.results()["norm"])


def test_each_output_finds_its_own_label():
    x, kind, size = map(layers.variable, ["x", "kind", "size"])
    net = [
        layers.softmax_output(layers.dense(x, 4), kind),
        layers.squared_error(layers.dense(x, 1), size, name="regression"),
    ]
    session = Session(net, Config(data={"x": (8, 5)}, labels=["kind", "size"]))
    batch = {"x": nets.flat_batch()["x"], "kind": np.arange(8) % 4, "size": np.arange(8.0)}
    probabilities, sizes = outputs = session.forward_only(batch)
    meter = metrics.Meter(metrics.Accuracy() + metrics.MSE(output="regression"))
    meter.update(batch, outputs)
    assert meter.results() == pytest.approx(
        {
            "acc": np.mean(probabilities.argmax(axis=1) == batch["kind"]),
            "mse": np.mean((sizes[:, 0] - batch["size"]) ** 2),
        }
    )
    with pytest.raises(ConfigError, match="several labels. Pick one with label="):
        evaluate(session, [batch], metrics.Accuracy(output="dense0"))


def test_a_metric_reads_an_inner_node_in_training():
    session, batch = nets.linear_session(), nets.flat_batch()
    logits = batch["x"] @ session.get_params()["fc.weight"].T
    meter = metrics.Meter(metrics.Norm(output="fc") + metrics.Accuracy(output="fc"))
    session.fit_and_eval(optim.SGD(1.0), batch, meter)
    norm, accuracy = np.linalg.norm(logits, axis=1).mean(), np.mean(logits.argmax(1) == batch["y"])
    assert meter.results() == pytest.approx({"norm": norm, "acc": accuracy})


@pytest.mark.parametrize(
    ("loss", "label"),
    [
        (
            partial(layers.softmax_output, smoothing=0.2, class_weights=[1, 2, 3, 4], weight=0.5),
            np.arange(8) % 4,
        ),
        (partial(layers.sigmoid_output, weight=2), np.linspace(0, 1, 32).reshape(8, 4)),
        (partial(layers.squared_error, weight=3), np.arange(32).reshape(8, 4)),
    ],
)
def test_loss_is_the_quantity_that_training_lowers(loss, label):
    session = nets.linear_session(loss, backend="reference", dtype="float64")
    batch = {**nets.flat_batch(), "y": label}
    session.forward_train(batch)
    session.backward()
    gradient = session.get_grads()["fc.bias"]

    def loss_at(shift):
        session.set_params({"fc.bias": [shift, 0, 0, 0]})
        return evaluate(session, [batch], metrics.Loss())["loss"]

    assert (loss_at(1e-5) - loss_at(-1e-5)) / 2e-5 == pytest.approx(gradient[0], rel=1e-5)
