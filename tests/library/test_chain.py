import json

import numpy as np
import pytest

from session import Chain, Config, Session, Stage, layers, load_symbol, metrics, optim, schedules
from session.callbacks import Callback
from session.errors import ConfigError, DataError, DivergenceError, WeightsError
from session.formats.container import read_file
from session.formats.symbol_json import decode_symbol
from session.weights.stored import read_weights
from tests.library import nets
from tests.library.test_trajectories import optimizer_for
from tests.parallel import jobs

SGD = optim.SGD(0.05, momentum=0.9, weight_decay=0.01)
MIXED = (SGD, optim.Adam(0.01))
FLAT = Config({"x": (8, 5)})
LABELLED = Config(labels=["y"])
x, y = layers.variable("x"), layers.variable("y")


def test_a_chain_trains_exactly_like_the_joined_network():
    history, params = jobs.train(jobs.chain(noisy=True), SGD, accumulate=2)
    joined_history, joined_params = jobs.train(jobs.session(noisy=True), SGD, accumulate=2)
    nets.assert_same(params, joined_params)
    nets.assert_same(history[-1], joined_history[-1])


def after_first_relu(path):
    """The rest of MXNet's network, with a variable called `data` in place of that node."""
    document = json.loads(path.read_text())
    names = [node["name"] for node in document["nodes"]]
    document["nodes"][names.index("activation0")] = {"op": "null", "name": "data", "inputs": []}
    document["nodes"][names.index("data")]["name"] = "unused"
    return decode_symbol(document, str(path)).outputs


@pytest.mark.parametrize("backend", ["reference", "auto"])
@pytest.mark.parametrize("name", ["sequential", "sequential_mixed"])
def test_training_follows_mxnets_sequential_module(mxnet_fixtures, name, backend):
    run = json.loads((mxnet_fixtures / "train" / "runs.json").read_text())[name]
    expected = dict(np.load(mxnet_fixtures / "train" / f"{name}.npz"))
    folder = mxnet_fixtures / "nets" / "mlp"
    lower, upper = (
        optimizer_for(run | {"optimizer": kind, "options": options}, [], 0)
        for kind, options in run["stages"]
    )
    symbol = folder / "net-symbol.json"
    first = Config({"data": expected["data"].shape[1:]}, backend=backend)
    second = Config(labels=["softmax_label"], backend=backend)
    chain = Chain(
        [
            Stage("lower", load_symbol(symbol)["activation0"], first, lower),
            Stage("upper", after_first_relu(symbol), second, upper),
        ]
    )
    start = read_weights(folder / "net-0000.params").arrays
    chain.set_params({s: {n: start[n] for n in own} for s, own in chain.get_params().items()})

    found = {"train_output": []}
    for step, (images, labels) in enumerate(zip(expected["data"], expected["label"], strict=True)):
        found["train_output"] += chain.forward_train({"data": images, "softmax_label": labels})
        chain.backward()
        chain.update()
        for params in chain.get_params().values():
            found |= {f"step{step + 1}:{key}": value for key, value in params.items()}
    for key in expected.keys() - {"data", "label"}:
        np.testing.assert_allclose(found[key], expected[key], rtol=1e-3, atol=2e-5, err_msg=key)


def test_branches_skips_and_losses_on_the_way_act_as_in_one_network():
    def first(x):
        return [layers.dense(x, 3, name="a"), layers.dense(x, 6, name="b")]

    def second(a, b, extra):
        mixed = layers.dense(layers.concat([b, extra, a]), 3, name="c")
        return [layers.softmax_output(layers.dense(a, 4, name="side"), y, name="early"), mixed]

    def third(c, a):
        return layers.softmax_output(layers.dense(c * a, 4, name="d"), y, name="late")

    v = layers.variable
    chain = Chain(
        [
            Stage("one", first(x), FLAT, SGD),
            Stage("two", second(v("a"), v("p"), v("z")), Config({"z": (8, 2)}, labels=["y"]), SGD),
            Stage("three", third(v("q"), v("skip")), LABELLED, SGD, inputs={"skip": "one/a"}),
        ]
    )
    a, b = first(x)
    early, c = second(a, b, v("z"))
    joined = Session([third(c, a), early], Config({"x": (8, 5), "z": (8, 2)}, labels=["y"]))
    batch = nets.flat_batch() | {"z": np.arange(16.0).reshape(8, 2) / 9}
    metric = metrics.Loss() + metrics.Loss("side", output="early")
    meters = metrics.Meter(metric), metrics.Meter(metric)
    for _ in range(3):
        chain.fit_and_eval(batch, meters[0])
        joined.fit_and_eval(SGD, batch, meters[1])
    found = {name: array for own in chain.get_params().values() for name, array in own.items()}
    nets.assert_close(found, joined.get_params())
    nets.assert_close(meters[0].results(), meters[1].results())
    inner = chain.forward_only({"x": batch["x"]}, ["one/b", "a"])  # needs neither z nor y
    np.testing.assert_allclose(inner[0], joined.forward_only(batch, "b")[0], rtol=1e-4, atol=1e-6)


def test_stages_with_the_same_automatic_names_start_differently():
    chain = Chain([Stage("a", layers.dense(x, 5), FLAT), Stage("b", layers.dense(x, 5))])
    params = chain.get_params()
    assert nets.changed(params["a"], params["b"]) == {"dense0.weight"}


def test_each_stage_has_its_own_fixed_parameters_and_optimizer():
    chain = jobs.chain(optimizers=(optim.SGD(0.5), None))
    chain["head"].reconfigure(fixed_params=["output.weight"])
    before = jobs.train(chain, SGD, epochs=0)[1]
    history, after = jobs.train(chain, SGD)
    assert nets.changed(before, after) == {"conv.weight", "conv.bias", "output.bias"}
    assert (chain["body"].last_lr, history[-1]["lr"]) == (0.5, 0.05)


def test_stage_files_are_numbered_and_load_whole_or_not_at_all(tmp_path):
    trained, fresh = jobs.chain(), jobs.chain()
    jobs.train(trained)
    trained.save_state(tmp_path / "run", 1)
    files = sorted(path.name for path in tmp_path.iterdir())
    assert files == ["run-body-0001.params", "run-head-0001.params"]
    nets.assert_same(Session.load(tmp_path / files[1]).get_params(), trained["head"].get_params())

    trained["body"].save_state(tmp_path / "run-body-0002.params")
    trained["body"].save_state(tmp_path / "run-head-0002.params")
    with pytest.raises(WeightsError, match="run-head-0002.params: none of its 2 names"):
        fresh.load_state(tmp_path / "run", 2)
    nets.assert_same(fresh["body"].get_params(), jobs.chain()["body"].get_params())
    assert fresh.load_state(tmp_path / "run", 1)["body"].loaded == ("conv.weight", "conv.bias")
    nets.assert_same(fresh["body"].get_params(), trained["body"].get_params())


class FixLater(Callback):
    def on_batch_end(self, progress):
        if (progress.epoch, progress.batch) == (1, 3):
            progress.model["body"].reconfigure(fixed_params=["conv.*"])


def test_a_resumed_chain_has_the_bits_of_an_unbroken_one(tmp_path):
    def run(name, *callbacks, **options):
        chain = jobs.chain((2, 1), noisy=True, optimizers=MIXED)
        path = tmp_path / name
        jobs.train(chain, None, checkpoint=path, callbacks=[FixLater(), *callbacks], **options)
        return read_file(path)

    run("broken", jobs.StopAt(2, 2))
    resumed, unbroken = run("broken", resume=True), run("unbroken")
    nets.assert_same(resumed.arrays, unbroken.arrays)
    assert resumed.metadata == unbroken.metadata


def test_checkpoints_of_chains_and_sessions_are_told_apart(tmp_path):
    jobs.chain().save_checkpoint(tmp_path / "chain")
    jobs.session().save_checkpoint(tmp_path / "session")
    with pytest.raises(WeightsError, match="is the checkpoint of a Chain"):
        jobs.session().load_checkpoint(tmp_path / "chain")
    with pytest.raises(WeightsError, match="it has no stages, and the chain has"):
        jobs.chain().load_checkpoint(tmp_path / "session")


def test_begin_epoch_goes_on_with_the_order_and_the_schedule(tmp_path):
    sgd = optim.SGD(schedules.Factor(0.1, step=3, factor=0.5))
    whole_history, whole = jobs.train(jobs.chain(), sgd, epochs=3)
    jobs.train(first := jobs.chain(), sgd, epochs=1)
    first.save_state(tmp_path / "run", 1)
    (later := jobs.chain()).load_state(tmp_path / "run", 1)
    jobs.train(later, sgd, epochs=2, begin_epoch=1, checkpoint=tmp_path / "c")
    history, params = jobs.train(jobs.chain(), sgd, 3, checkpoint=tmp_path / "c", resume=True)
    nets.assert_same(params, whole)
    assert [(r["epoch"], r["lr"]) for r in history] == [
        (r["epoch"], r["lr"]) for r in whole_history[1:]
    ]


def test_a_refused_batch_changes_no_stage():
    chain = jobs.chain(noisy=True, optimizers=MIXED)
    with pytest.raises(DataError, match="label 'y': sample 0 has the value 9"):
        chain.fit_and_eval(nets.batch() | {"y": np.full(8, 9)})
    with pytest.raises(DataError, match="as many samples each"):
        chain.fit_and_eval(nets.batch() | {"y": np.zeros(3)})
    chain.set_params({"head": {"output.bias": np.full(4, np.inf)}})
    with pytest.raises(DivergenceError, match="head/softmax holds NaN"):
        chain.fit_and_eval(nets.batch())
    nets.assert_same(chain["body"].get_params(), jobs.chain(noisy=True)["body"].get_params())


ONE = Stage("one", layers.dense(x, 3, name="a"), FLAT)
PAIR = layers.variable("p") + layers.variable("q")


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([], "a list of one Stage or more"),
        ([ONE, ONE], "a name of its own"),
        ([Stage("one", ONE.net)], "stage 'one': data: the network's input 'x' has no shape"),
        ([ONE, Stage("two", PAIR)], r"stage 'two': its inputs \['p', 'q'\] cannot be paired"),
        ([ONE, Stage("two", PAIR, inputs={"p": "b"})], "no earlier stage offers the output 'b'"),
        ([ONE, Stage("two", PAIR, inputs={"r": "a"})], "the stage has no input 'r'"),
        ([ONE, Stage("two", x * 2, FLAT)], r"one/a feeds it with \(8, 3\)"),
    ],
)
def test_a_chain_that_cannot_be_wired_is_refused(stages, message):
    with pytest.raises(ConfigError, match=message):
        Chain(stages)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Stage("a/b", x), "A stage's name has letters"),
        (lambda: jobs.chain()["bdy"], "Did you mean 'body'"),
        (lambda: jobs.chain().fit_and_eval(nets.batch()), "stage 'body' has no optimizer"),
        (lambda: jobs.train(jobs.chain(optimizers=MIXED)), "leave optimizer= out"),
        (lambda: jobs.chain().backward(), "needs a forward_train"),
        (lambda: jobs.chain().forward_only(nets.batch(), "cnv"), "Did you mean 'body/conv'"),
    ],
)
def test_a_mistaken_call_is_refused(call, message):
    with pytest.raises(ConfigError, match=message):
        call()
