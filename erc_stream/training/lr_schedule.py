"""The learning rate schedule of the text and face training loops."""


def compute_lr_factor(progress: float, warmup_fraction: float) -> float:
    """Return the fraction of the peak learning rate: linear warmup, then linear decay to 0.

    Args:
        progress: The completed fraction of training, from 0 to 1.
        warmup_fraction: The `progress` at which the rate peaks.
    """
    return min(progress / warmup_fraction, (1 - progress) / (1 - warmup_fraction))
