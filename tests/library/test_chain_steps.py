"""A chain's step in parts, and stages that have nothing to learn."""

import numpy as np
import pytest

from session import Chain, Config, Stage, layers, optim
from session.errors import ConfigError
from tests.library import nets


def linear_chain(**first_config):
    """`nets.linear_session` in two stages, of which the second has no parameter."""
    logits = layers.dense(layers.variable("x"), nets.CLASSES, name="fc")
    loss = layers.softmax_output(layers.variable("logits"), layers.variable("y"))
    first = Stage("body", logits, Config(data={"x": (8, 5)}, **first_config), optim.SGD(0.5))
    return Chain([first, Stage("loss", loss, Config(labels=["y"]))])


def test_a_stage_with_nothing_to_learn_needs_no_optimizer(caplog):
    chain, batch = linear_chain(), nets.flat_batch()
    before = chain.get_params()["body"]
    gradients = nets.linear_gradients(before, batch)
    chain.fit_and_eval(batch)
    expected = {name: value - 0.5 * gradients[name] for name, value in before.items()}
    nets.assert_close(chain.get_params()["body"], expected)
    assert (chain.step, chain.last_lr, caplog.text) == (1, 0.5, "")


def test_backward_gives_the_gradients_of_the_batchs_inputs():
    chain, batch = linear_chain(input_grads=["x"]), nets.flat_batch()
    chain.forward_train(batch)
    expected = nets.linear_gradients(chain.get_params()["body"], batch)["x"]
    nets.assert_close(chain.backward(), {"x": expected})


def test_an_update_that_one_stage_refuses_changes_none():
    chain = linear_chain()
    chain.forward_train(nets.flat_batch())
    chain.backward()
    chain["loss"].update(optim.SGD(0.1))
    before = chain.get_params()["body"]["fc.weight"]
    with pytest.raises(ConfigError, match="no new gradients for stage 'loss'"):
        chain.update()
    np.testing.assert_array_equal(chain.get_params()["body"]["fc.weight"], before)


def test_a_stage_cannot_be_cut_off_from_its_gradient_unnoticed():
    chain = linear_chain()
    chain["loss"].reconfigure(input_grads=[])
    with pytest.raises(ConfigError, match="stage 'loss': input_grads must keep 'logits'"):
        chain.fit_and_eval(nets.flat_batch())
