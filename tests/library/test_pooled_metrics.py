"""The metrics of tags and numbers, beside scikit-learn's recorded answers."""

import json
from pathlib import Path

import numpy as np
import pytest

from session import Config, Session, callbacks, fit, layers, metrics, optim
from session.errors import DataError

RECORDED = json.loads((Path(__file__).parents[1] / "fixtures/sklearn_scores.json").read_text())
THRESHOLDS = RECORDED["thresholds"]
OF_TAGS = (
    metrics.AUC()
    + metrics.AveragePrecision()
    + metrics.TagF1()
    + metrics.TagF1("f1_by_tag", thresholds=THRESHOLDS)
    + metrics.AUC("auc_skipping", skip_empty=True)
    + metrics.AveragePrecision("map_skipping", skip_empty=True)
    + metrics.TagF1("f1_skipping", thresholds=THRESHOLDS, skip_empty=True)
)
OF_NUMBERS = metrics.R2() + metrics.MAE()


@pytest.mark.parametrize("batch_size", [1, 5, 23])
@pytest.mark.parametrize("name", RECORDED["cases"])
def test_scores_are_those_of_scikit_learn(name, batch_size):
    case = RECORDED["cases"][name]
    meter = metrics.Meter(OF_NUMBERS if "r2" in case["scores"] else OF_TAGS)
    for start in range(0, len(case["labels"]), batch_size):
        rows = slice(start, start + batch_size)
        meter.update({"y": np.array(case["labels"][rows])}, [np.array(case["outputs"][rows])])
        meter.results()
    assert meter.results() == pytest.approx(case["scores"], abs=1e-12, nan_ok=True)


def test_an_output_that_is_nan_gives_nan_until_a_reset():
    meter, batch = metrics.Meter(OF_TAGS + OF_NUMBERS), {"y": np.eye(4)}
    meter.update(batch, [np.eye(4) * [1, np.nan, 1, 1]])
    assert np.isnan(list(meter.results().values())).all()
    meter.reset()
    meter.update(batch, [np.eye(4)])
    assert meter.results() == {**dict.fromkeys(meter.results(), 1), "mae": 0}


def test_another_number_of_tags_is_refused_and_counts_for_nothing():
    meter = metrics.Meter(metrics.MAE() + metrics.AUC())
    meter.update({"y": np.eye(2)}, [np.eye(2)])
    with pytest.raises(DataError, match="another number of classes"):
        meter.update({"y": np.eye(3)}, [np.zeros((3, 3))])
    assert meter.results() == {"mae": 0, "auc": 1}
    with pytest.raises(DataError, match="4 thresholds for 2 tags"):
        metrics.Meter(OF_TAGS).update({"y": np.eye(2)}, [np.eye(2)])


def test_a_run_stopped_in_mid_epoch_gives_the_same_scores(tmp_path):
    class Stop(callbacks.Callback):
        def on_batch_end(self, progress):
            if progress.batch == 7:
                progress.stop()

    rng = np.random.default_rng(0)
    batches = [{"x": x, "y": x > 0} for x in rng.normal(size=(9, 3, 4))]

    def history(**more):
        net = layers.sigmoid_output(layers.dense(layers.variable("x"), 4), layers.variable("y"))
        session = Session(net, Config(data={"x": (3, 4)}, labels=("y",)))
        metric = OF_TAGS + OF_NUMBERS
        return fit(session, batches, optimizer=optim.SGD(1), epochs=1, metric=metric, **more)

    assert history(checkpoint=tmp_path / "run.params", callbacks=[Stop()]) == []
    assert history(checkpoint=tmp_path / "run.params", resume=True) == history()
