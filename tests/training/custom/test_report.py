import pytest

from erc_stream.training.custom.report import describe_comparison
from erc_stream.training.evaluation.comparison import Comparison, Estimate, MetricComparison

GAIN, LOSS, NOISE = Estimate(5, 1, 9), Estimate(-5, -9, -1), Estimate(5, -1, 9)


@pytest.mark.parametrize(
    ("conversation_count", "changes", "expected"),
    [
        (19, [GAIN], "too few to tell"),
        (20, [GAIN, NOISE], "is better than"),
        (20, [LOSS, NOISE], "is WORSE than"),
        (20, [GAIN, LOSS], "WORSE by another"),
        (20, [NOISE], "no gain is shown"),
    ],
)
def test_a_gain_is_claimed_only_with_enough_data_and_no_loss(conversation_count, changes, expected):
    metrics = {str(index): MetricComparison(GAIN, GAIN, change) for index, change in enumerate(changes)}
    assert expected in describe_comparison("calls", Comparison(conversation_count, 100, metrics))
