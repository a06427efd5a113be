import pytest

from erc_stream.pipeline.scheduling.utilization import UtilizationMeter


@pytest.mark.parametrize("busy_share", [0.0, 0.3, 0.9, 1.0])
def test_the_utilization_converges_to_the_busy_share_and_decays_when_idle(busy_share):
    meter = UtilizationMeter(0.0)
    for period_index in range(1_000):
        meter.set_busy(True, 0.1 * period_index)
        meter.set_busy(False, 0.1 * (period_index + busy_share))

    assert meter.compute_utilization(100) == pytest.approx(busy_share, abs=0.01)
    assert meter.compute_utilization(130) < 0.01
