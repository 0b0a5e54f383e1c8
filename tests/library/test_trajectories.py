"""Five updates from the same weights and batches as MXNet 1.9.1."""

import json

import numpy as np
import pytest

from session import Session, optim, schedules

RUNS = [
    "mlp_sgd",
    "mlp_nag",
    "mlp_adam",
    "lenet_sgd_clip",
    "convnet_adam",
    "resnet_v1_sgd",
    "resnext_fixed",
    "fei_finetune",
]


def optimizer_for(run, params, batch_size):
    options = run["options"]
    lr = options["learning_rate"] * (batch_size if run["driver"] == "fei" else 1)
    if "multifactor" in run:
        lr = schedules.MultiFactor(lr, **run["multifactor"])
    spared = [name for name in params if name.endswith(("_bias", "_beta"))]
    common = {
        "weight_decay": options.get("wd", 0),
        "clip_value": options.get("clip_gradient"),
        "groups": dict.fromkeys(spared, optim.Group(weight_decay=0)),
    }
    if run["optimizer"] == "adam":
        return optim.Adam(lr, **common)
    nesterov = run["optimizer"] == "nag"
    return optim.SGD(lr, momentum=options.get("momentum", 0), nesterov=nesterov, **common)


@pytest.mark.parametrize("backend", ["reference", "auto"])
@pytest.mark.parametrize("name", RUNS)
def test_training_follows_mxnet(mxnet_fixtures, name, backend):
    run = json.loads((mxnet_fixtures / "train" / "runs.json").read_text())[name]
    expected = dict(np.load(mxnet_fixtures / "train" / f"{name}.npz"))
    x, y = ("x", "y") if run["net"] == "resnet_v2" else ("data", "softmax_label")
    session = Session.load(
        mxnet_fixtures / "nets" / run["net"] / "net-0000.params",
        data={x: expected["data"].shape[1:]},
        fixed_params=run["fixed"],
        backend=backend,
    )
    optimizer = optimizer_for(run, session.get_params(), expected["data"].shape[1])

    found = {"train_output": []}
    for step, (images, labels) in enumerate(zip(expected["data"], expected["label"], strict=True)):
        found["train_output"] += session.forward_train({x: images, y: labels})
        session.backward()
        session.update(optimizer)
        found |= {f"step{step + 1}:{key}": value for key, value in session.get_params().items()}
    found |= {f"aux:{key}": value for key, value in session.get_params().items()}

    for key in expected.keys() - {"data", "label"}:
        np.testing.assert_allclose(found[key], expected[key], rtol=1e-3, atol=2e-5, err_msg=key)
