"""Whole sessions on a device, through the public interface."""

import numpy as np
import pytest

from experiments import cifar10
from session import (
    Chain,
    Config,
    Session,
    Stage,
    callbacks,
    data,
    fit,
    layers,
    metrics,
    optim,
    schedules,
)
from session.backends.gpu import libraries
from session.errors import DataError, DivergenceError
from tests.backends.harness import assert_close
from tests.gpu import nets
from tests.gpu.standin import nccl
from tests.mxnet.recorded import OPERATORS

SGD = optim.SGD(
    schedules.Cosine(0.05, total_steps=12), momentum=0.9, weight_decay=1e-3, clip_norm=2
)
CLASSIFIER = metrics.Accuracy() + metrics.TopK(2) + metrics.CrossEntropy() + metrics.Loss()
CLASSIFIER += metrics.F1() + metrics.Confusion()


def trained(session, batches, optimizer=SGD, metric=CLASSIFIER):
    meter = metrics.Meter(metric)
    for batch in batches:
        session.fit_and_eval(optimizer, batch, meter)
    return session.get_params() | {key: np.array(x) for key, x in meter.results().items()}


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_a_small_resnext_trains_to_the_references_values(device, cuda_graph):
    batches = nets.batches(8, 8, 8, 5, 8, 8)
    session, reference = nets.session_on("gpu", cuda_graph=cuda_graph), nets.reference()
    assert_close(trained(session, batches), trained(reference, batches))
    np.testing.assert_allclose(
        *(s.forward_only(batches[3]) for s in (session, reference)), atol=1e-4
    )
    assert not any(kernel.reference for kernel in session.plan().kernels)


def test_accumulation_freezing_groups_and_weighted_losses_match(device):
    net = nets.resnext(smoothing=0.1, class_weights=[1, 2, 0.5, 1, 3], weight=2)
    groups = {"*.gamma": optim.Group(weight_decay=0), "output.*": optim.Group(lr_scale=3)}
    optimizer = optim.AdamW(0.003, weight_decay=0.1, epsilon=1e-3, groups=groups)
    found = []
    for make in (lambda **given: nets.session_on("gpu", **given), nets.reference):
        session = make(net=net, fixed_params=["stem.*", "one.mix_norm.*"])
        batches = nets.batches(8, 3, 8)
        (row,) = fit(
            session, batches, optimizer=optimizer, epochs=1, metric=CLASSIFIER, accumulate=2
        )
        found.append(session.get_params() | {key: np.array(x) for key, x in row.items()})
    assert_close(*found)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_learns_and_keeps_float32_weights(device, dtype):
    nets.require_type(device, dtype)
    batches = nets.batches(*[8] * 5)
    session = nets.session_on("gpu", dtype=dtype)
    found, expected = trained(session, batches), trained(nets.reference(), batches)
    assert found["ce"] == pytest.approx(expected["ce"], rel=0.03)
    weights = found["stem.weight"]
    assert weights.dtype == np.float32 and (weights.view(np.uint32) & 0xFFFF).any()
    short = session.reconfigure(data={"x": (256, *nets.SHAPE)}).plan().peak_bytes
    assert short < 0.6 * session.reconfigure(dtype="float32").plan().peak_bytes


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_every_operator_that_mxnet_recorded_runs(device, backend):
    for case in OPERATORS:
        graph, results = case.graph, []
        inputs = case.values(graph.inputs)
        shapes = {name: array.shape for name, array in inputs.items()}
        common = {"data": shapes, "labels": graph.labels, "input_grads": graph.inputs}
        for session in (
            nets.session_on("gpu", graph.outputs, backend=backend, **common),
            nets.reference(graph.outputs, **common),
        ):
            session.set_params(case.values(graph.parameters))
            (output,) = session.forward_train(inputs | case.values(graph.labels))
            gradients = session.backward(None if graph.labels else [case.arrays["output_grad"]])
            gradients |= session.get_grads()
            results.append({f"{case}: {k}": v for k, v in (gradients | {"y": output}).items()})
        assert_close(*results, floor=1e-5)


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_no_step_waits_for_the_device(standin, cuda_graph):
    session, meter = nets.session_on("gpu", cuda_graph=cuda_graph), metrics.Meter(CLASSIFIER)
    session.forward_train(*nets.batches(8))  # which times cuDNN's plans
    standin.is_prompt, standin.syncs = False, 0
    for batch in nets.batches(*[8] * 6):
        standin.launches.clear()
        session.fit_and_eval(SGD, batch, meter)
    assert standin.syncs == 0
    assert standin.launches["update"] == 1
    assert (standin.launches["graph"], "cudnn" in standin.launches) == (
        3 * cuda_graph,
        not cuda_graph,
    )
    assert meter.results()["confusion"].sum() == 48
    assert standin.syncs == 1


def test_fit_waits_only_between_epochs_and_its_running_results_follow(standin):
    class Watch(callbacks.Callback):
        def on_batch_end(self, progress):
            seen.append((standin.syncs, progress.results["train_confusion"]))

    seen, session = [], nets.session_on("gpu")
    fit(
        session,
        nets.batches(8, 8, 8, 8),
        optimizer=SGD,
        epochs=1,
        metric=CLASSIFIER,
        callbacks=[Watch()],
    )
    assert seen[0][0] == seen[2][0]
    assert (seen[2][1].sum(), seen[3][1].sum()) == (16, 32)


def test_other_metrics_are_counted_on_the_host(device):
    metric, batches = metrics.Accuracy() + metrics.Norm(output="output"), nets.batches(8, 8)
    assert_close(
        *(trained(s, batches, metric=metric) for s in (nets.session_on("gpu"), nets.reference()))
    )


def overflowing():
    """A network that squares its input, and batches of which the third makes it overflow."""
    x = layers.variable("x")
    hidden = layers.batch_norm(layers.dense(x * x, 4))
    net = layers.softmax_output(layers.dense(hidden, 5), layers.variable("y"), name="out")
    batches = nets.batches(*[8] * 7)
    batches[2]["x"] = np.full((8, *nets.SHAPE), 1e30)
    return net, batches


@pytest.mark.parametrize("is_prompt", [True, False])
def test_a_diverged_batch_and_those_started_after_it_change_nothing(standin, is_prompt):
    net, batches = overflowing()
    session, sound = nets.session_on("gpu", net), nets.session_on("gpu", net)
    optimizer, meter = optim.Adam(0.01), metrics.Meter(metrics.Confusion())
    standin.is_prompt = is_prompt
    with pytest.raises(DivergenceError, match="out holds NaN or infinity after 2 updates, so that"):
        for batch in batches:
            session.fit_and_eval(optimizer, batch, meter)
        assert not is_prompt
        session.get_params()
    assert session.step == 2 and meter.results()["confusion"].sum() == 16
    trained(sound, batches[:2], optimizer)
    np.testing.assert_equal(*(trained(each, batches[3:], optimizer) for each in (session, sound)))


def test_fit_saves_nothing_when_the_last_batch_diverges(device, tmp_path):
    net, batches = overflowing()
    session, path = nets.session_on("gpu", net), tmp_path / "run.params"
    with pytest.raises(DivergenceError, match="Epoch 1, batch 3: out holds NaN"):
        fit(session, batches[:3], optimizer=SGD, epochs=1, metric=CLASSIFIER, checkpoint=path)
    assert not path.exists()


@pytest.mark.parametrize("every", [1, 100])
@pytest.mark.parametrize("is_prompt", [True, False])
def test_fit_names_the_batch_and_node_that_diverged_however_late_it_hears(
    standin, is_prompt, every
):
    net, batches = overflowing()
    session, watch = nets.session_on("gpu", net), [callbacks.Monitor(every)]
    standin.is_prompt = is_prompt
    with pytest.raises(DivergenceError, match=r"Epoch 1, batch 3: .* not finite is multiply0"):
        fit(session, batches, optimizer=SGD, epochs=1, metric=CLASSIFIER, callbacks=watch)


def test_a_wrong_label_is_refused_before_it_reaches_the_device(device):
    (batch,) = nets.batches(8)
    batch["y"][3] = 5
    with pytest.raises(DataError, match="sample 3 has the value 5, but with 5 classes"):
        nets.session_on("gpu").fit_and_eval(SGD, batch)


def test_a_checkpoint_moves_from_the_cpu_to_a_device_and_back(device, tmp_path):
    batches, path = nets.batches(8, 8, 8), tmp_path / "run.params"
    cpu = {"context": "cpu", "backend": "reference"}
    for number, (batch, place) in enumerate(
        zip(batches, [cpu, {"context": "gpu"}, cpu], strict=True)
    ):
        session = nets.session_on(**place)
        if number:
            session.load_checkpoint(path)
        session.fit_and_eval(SGD, batch)
        session.save_checkpoint(path)
    unbroken = nets.reference()
    trained(unbroken, batches)
    assert_close(session.reconfigure(context="gpu").get_params(), unbroken.get_params())


@pytest.mark.parametrize("has_nccl", [True, False])
def test_two_devices_sum_their_gradients(standin, monkeypatch, caplog, has_nccl):
    monkeypatch.setattr(nccl, "available", has_nccl)
    batches = nets.batches(8, 7, 1)
    found = trained(nets.session_on(["gpu:0", "gpu:1"]), batches)
    assert_close(found, trained(nets.reference(context=["cpu:0", "cpu:1"]), batches))
    assert standin.launches["allReduce"] == 3 * has_nccl
    assert ("NCCL is not installed" in caplog.text) != has_nccl


def test_a_small_data_set_is_sent_once_and_trains_as_on_the_host(standin):
    images, labels = nets.samples(20)
    transforms = [data.PadCrop(2), data.Flip(), data.Normalize(0.4, std=0.2)]
    loader = data.Loader(data.from_arrays(images, labels), 8, shuffle=True, transforms=transforms)
    session, reference = nets.session_on("gpu"), nets.reference()
    standin.bytes_sent = 0
    for each in (session, reference):
        fit(each, loader, optimizer=SGD, epochs=2, metric=CLASSIFIER)
    assert images.nbytes < standin.bytes_sent < 3 * images.nbytes
    assert_close(session.get_params(), reference.get_params())


def test_a_run_that_stops_in_mid_epoch_resumes_with_its_counts(standin, tmp_path):
    class Stop(callbacks.Callback):
        def on_batch_end(self, progress):
            if progress.batch == 2:
                progress.stop()

    loader = data.Loader(data.from_arrays(*nets.samples(12)), 4, transforms=[data.Flip()])
    run = {"optimizer": SGD, "epochs": 1, "metric": CLASSIFIER, "checkpoint": tmp_path / "run"}
    unbroken = fit(nets.session_on("gpu"), loader, loader, **run)
    fit(nets.session_on("gpu"), loader, loader, callbacks=[Stop()], **run)
    (row,) = fit(nets.session_on("gpu"), loader, loader, resume=True, **run)
    assert_close(*({k: np.array(x) for k, x in each.items()} for each in (row, *unbroken)))


def test_a_chain_trains_with_a_stage_on_each_device(standin):
    body = layers.relu(layers.conv2d(layers.variable("x"), 4, 3), name="features")
    head = layers.softmax_output(layers.dense(layers.variable("features"), 5), layers.variable("y"))
    dataset = data.from_arrays(*nets.samples(12))
    loader, found = data.Loader(dataset, 8, transforms=[data.Normalize(0.4)]), []
    for first, second, backend in (("gpu:0", "gpu:1", "auto"), ("cpu", "cpu", "reference")):
        common = {"backend": backend, "tf32": False}
        stages = [
            Stage("body", body, Config(data={"x": (8, *nets.SHAPE)}, context=first, **common)),
            Stage("head", head, Config(labels=["y"], context=second, **common)),
        ]
        chain, monitor = Chain(stages), callbacks.Monitor(1)
        fit(chain, loader, loader, optimizer=SGD, epochs=1, metric=CLASSIFIER, callbacks=[monitor])
        found.append(chain["body"].get_params() | chain["head"].get_params())
    assert_close(*found)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_cifar10_command_runs_on_a_device(standin, tmp_path, capsys, dtype):
    options = "-m mlp --data sample --limit 20 --epochs 1 --batch-size 10 --context gpu --out"
    cifar10.main([*options.split(), str(tmp_path / "run"), "--dtype", dtype])
    shown = capsys.readouterr()
    assert "Running on gpu:0 (Stand-in" in shown.out + shown.err
    assert standin.launches["gather_images"] and (tmp_path / "run" / "best.params").exists()


@pytest.mark.gpu
def test_two_real_devices_sum_their_gradients(hardware):
    if libraries.device_count() < 2:
        pytest.skip("it needs two devices")
    batches = nets.batches(8, 7, 1)
    found = trained(nets.session_on(["gpu:0", "gpu:1"]), batches)
    assert_close(found, trained(nets.reference(context=["cpu:0", "cpu:1"]), batches))


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("context", ["cpu", "gpu"])
def test_an_activation_that_is_only_a_formula_trains_and_reloads(
    device, context, backend, tmp_path
):
    maps = layers.silu(layers.batch_norm(layers.conv2d(layers.variable("x"), 8, 3), name="norm"))
    net = layers.softmax_output(layers.dense(maps, 2), layers.variable("y"))
    settings = {"context": context, "backend": backend, "tf32": False}
    session = Session(net, Config(data={"x": (8, 3, 5, 5)}, labels=["y"], **settings))
    batch = {"x": np.random.default_rng(0).normal(size=(8, 3, 5, 5)), "y": np.arange(8) % 2}
    session.reconfigure(fixed_params=["dense0.*"])  # so all that is learnt passes through silu
    for _ in range(40):
        session.fit_and_eval(optim.SGD(0.2), batch)
    session.save_state(tmp_path / "silu.params")
    (found,) = Session.load(tmp_path / "silu.params", **settings).forward_only(batch)
    np.testing.assert_array_equal(found, session.forward_only(batch)[0])
    assert found[np.arange(8), batch["y"]].min() > 0.8
    if backend == "auto":
        assert {k.kernel for k in session.plan().kernels}.isdisjoint({"silu", "map"})  # it fused
