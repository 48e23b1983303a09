import json
from dataclasses import replace

import numpy as np
import pytest
from stl.bearing_rig import Rig

from logicnet import InputError
from logicnet.stl import Bearing, EnvelopeFeatures

SMALL = Rig(6000, 1750, Bearing.of_geometry(9, 8, 39), resonance=1900, gain=0.1)
LARGE = Rig(10000, 1100, Bearing.of_geometry(13, 12, 70), resonance=1500, gain=30)
CLASSES = ["normal", "inner", "outer", "ball"]


def levels(rig, signal, **options):
    return EnvelopeFeatures(rig.rate, rig.rpm, rig.bearing, **options).transform(signal[None, None])[0, :, 0]


@pytest.mark.parametrize("jitter", [0, 0.01])
@pytest.mark.parametrize("rig", [SMALL, LARGE])
def test_each_fault_shows_in_the_feature_that_names_it(rig, jitter):
    assert levels(rig, rig.record("normal", 0, 32)).max() < 1
    for index, label in enumerate(CLASSES[1:]):
        found = levels(rig, rig.record(label, 0, 32, jitter=jitter))
        assert found.argmax() == index and found[index] > (8 if jitter else 5), label


def test_only_rms_depends_on_the_gain_and_either_spin_rate_serves():
    signal = SMALL.record("ball", 0, 32)
    np.testing.assert_allclose(levels(SMALL, signal * 1000), levels(SMALL, signal), atol=0.01)
    assert levels(SMALL, signal * 10, baseline_rms=signal.std())[3] == pytest.approx(20)
    doubled = replace(SMALL, bearing=replace(SMALL.bearing, bsf=2 * SMALL.bearing.spin))
    assert levels(doubled, signal)[2] == pytest.approx(levels(SMALL, signal)[2], abs=1)
    assert not levels(SMALL, signal * 0).any()


def test_what_cannot_work_is_refused():
    for make, message in [
        (lambda: Bearing(162.2, 107.4), "multiples of the shaft speed"),
        (lambda: Bearing(3.6, 5.4), "swapped"),
        (lambda: EnvelopeFeatures(500, 1800, SMALL.bearing), "need at least 1873 samples a second"),
        (lambda: levels(SMALL, np.ones(900)), "at least 8 turns"),
    ]:
        with pytest.raises(InputError, match=message):
            make()


def test_a_model_carries_over_to_another_machine(run, tmp_path):
    """The first machine's faults are loud, so its overall level alone would tell them from health."""
    home = SMALL.write(tmp_path / "home", CLASSES * 2, severity=4)
    away = LARGE.write(tmp_path / "away", CLASSES, severity=0.7)
    model = tmp_path / "model"
    result = json.loads(run("stl", "fit", home, "--features", "envelope", "--out", model, "--json")[1])
    assert "bpfo_db >=" in result["formulas"]["outer"] and result["scores"]["holdout"]["accuracy"] == 1
    _, out, error = run("stl", "predict", model, away, "--json")
    assert json.loads(out)["scores"]["accuracy"] == 1 and "--baseline-rms" in error

    options = "--rate", LARGE.rate, "--bpfi", LARGE.bearing.bpfi, "--bpfo", LARGE.bearing.bpfo
    assert "outer" in run("stl", "predict", model, tmp_path / "away/2.npy", *options, "--rpm", LARGE.rpm)[1]
    status, _, error = run("stl", "predict", model, tmp_path / "away/2.npy", *options)
    assert status == 2 and 'has no "rpm"' in error and "--rpm" in error
    _, out, error = run("stl", "predict", model, tmp_path / "home/1.npy", "--rate", SMALL.rate, "--rpm", SMALL.rpm)
    assert "inner" in out and "that of the training" in error and "--baseline-rms" not in error
