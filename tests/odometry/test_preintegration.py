import numpy as np
import pytest

from epivot.errors import InputError
from epivot.geometry import between, make_pose
from epivot.odometry.factors.preintegration import ImuNoise, preintegrate
from epivot.sensors.imu import Imu, ImuBuffer

NOISE = ImuNoise(np.repeat([3e-4, 4e-3], 3), np.repeat([5.0, 20.0], 3), 0.005)
TIMES_S = np.arange(101) * 0.005


def shaken(seed):
    rng = np.random.default_rng(seed)
    waves = np.sin(TIMES_S[:, None] * rng.uniform(2, 9, 6) + rng.uniform(0, 6, 6))
    return waves * np.repeat([1.5, 3], 3) + [0, 0, 0, 0, 0, 9.8], rng.normal(0, 0.03, 6)


def errors(start, end):
    turn = between(make_pose(start.rotation, [0, 0, 0]), make_pose(end.rotation, [0, 0, 0]))[3:]
    return np.concatenate([turn, end.velocity_m_s - start.velocity_m_s, end.position_m - start.position_m])


@pytest.mark.parametrize("seed", range(3))
def test_the_motion_and_its_covariance_are_those_of_gtsam(seed):
    gtsam, (samples, bias) = pytest.importorskip("gtsam"), shaken(seed)
    options = gtsam.PreintegrationParams.MakeSharedU(9.81)
    options.setGyroscopeCovariance(NOISE.density[0] ** 2 * np.eye(3))
    options.setAccelerometerCovariance(NOISE.density[3] ** 2 * np.eye(3))
    options.setIntegrationCovariance(np.zeros((3, 3)))
    theirs = gtsam.PreintegratedImuMeasurements(options, gtsam.imuBias.ConstantBias(bias[3:], bias[:3]))
    # Its Euler steps must be fine to match the midpoint rule.
    middles_s = np.arange(5000) * 1e-4 + 5e-5
    for reading in np.column_stack([np.interp(middles_s, TIMES_S, each) for each in samples.T]):
        theirs.integrateMeasurement(reading[3:], reading[:3], 1e-4)
    ours = preintegrate(TIMES_S, samples, 0.0, 0.5, bias, NOISE)
    assert ours.rotation == pytest.approx(theirs.deltaRij().matrix(), abs=2e-5)
    assert ours.velocity_m_s == pytest.approx(theirs.deltaVij(), abs=6e-4)
    assert ours.position_m == pytest.approx(theirs.deltaPij(), abs=2e-4)
    # Its order is rotation, position, velocity, and its builds differ in the frames of their errors.
    for own, other in (slice(0, 3),) * 2, (slice(3, 6), slice(6, 9)), (slice(6, 9), slice(3, 6)):
        expected = np.linalg.eigvalsh(theirs.preintMeasCov()[other, other])
        assert np.linalg.eigvalsh(ours.covariance[own, own]) == pytest.approx(expected, rel=0.08)


def test_the_jacobian_gives_the_effect_of_another_bias():
    (samples, bias), change = shaken(0), np.array([1, -2, 1.5, 10, 5, -8]) * 1e-4
    before, after = (preintegrate(TIMES_S, samples, 0.013, 0.487, b, NOISE) for b in (bias, bias + change))
    assert before.by_bias @ change == pytest.approx(errors(before, after), abs=3e-6)


def test_the_covariance_is_that_of_noisy_samples():
    (samples, bias), rng = shaken(1), np.random.default_rng(0)
    exact = preintegrate(TIMES_S, samples, 0.0, 0.5, bias, NOISE)
    noisy = (samples + rng.normal(size=samples.shape) * NOISE.density / 0.005**0.5 for _ in range(400))
    misses = np.array([errors(exact, preintegrate(TIMES_S, each, 0.0, 0.5, bias, NOISE)) for each in noisy])
    assert np.mean(misses @ np.linalg.inv(exact.covariance) * misses) == pytest.approx(1, abs=0.1)


def test_integrating_backwards_undoes_the_motion():
    samples, bias = shaken(2)
    forth, back = (preintegrate(TIMES_S, samples, *ends, bias, NOISE) for ends in ((0.1, 0.3), (0.3, 0.1)))
    assert forth.rotation @ back.rotation == pytest.approx(np.eye(3), abs=1e-9)
    assert forth.rotation @ back.velocity_m_s == pytest.approx(-forth.velocity_m_s, abs=1e-9)


def test_the_covariance_covers_a_gap_in_the_samples():
    (samples, bias), kept = shaken(0), (TIMES_S < 0.12) | (TIMES_S > 0.38)
    whole, broken = (preintegrate(TIMES_S[k], samples[k], 0.0, 0.5, bias, NOISE) for k in (slice(None), kept))
    miss = np.abs(errors(broken, whole))
    assert (miss < 3 * broken.covariance.diagonal() ** 0.5).all()
    assert (miss > 10 * whole.covariance.diagonal() ** 0.5).any()


def samples_at(*stamps_ms):
    values = np.repeat(np.array(stamps_ms, float)[:, None], 3, axis=1)
    return Imu(np.array(stamps_ms, np.int64) * 10**6, values, values, np.eye(4))


def test_samples_are_put_in_order_and_a_clock_that_starts_again_replaces_them():
    buffer = ImuBuffer()
    for batch in (5000, 5010), (5010, 5005, 5015):
        buffer.add(samples_at(*batch))
    assert buffer.samples[:, 0].tolist() == [5000, 5005, 5010, 5015]
    buffer.add(samples_at(5020, 10, 15))
    assert buffer.samples[:, 0].tolist() == [10, 15]


def test_samples_of_the_wrong_shape_are_refused():
    with pytest.raises(InputError, match="N×3"):
        ImuBuffer().add(samples_at(1, 2)._replace(accel=np.zeros((1, 3))))
