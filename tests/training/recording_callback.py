"""A `TrainerCallback` for tests."""


class RecordingCallback:
    """Records each step's loss, and raises `KeyboardInterrupt` in the first step of `interrupt_epoch`."""

    def __init__(self, interrupt_epoch=None):
        self.interrupt_epoch, self.losses = interrupt_epoch, []

    def on_step_end(self, epoch, step, step_count, loss):
        if epoch == self.interrupt_epoch:
            raise KeyboardInterrupt
        self.losses.append(loss)

    def on_epoch_end(self, epoch, dev):
        pass
