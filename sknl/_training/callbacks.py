"""The progress bar."""

from skorch import NeuralNet
from skorch.callbacks import Callback
from tqdm.auto import tqdm


class ProgressBar(Callback):
    """One bar for all epochs. skorch's bar restarts in every epoch."""

    def __init__(self, step_count: int) -> None:
        self.step_count = step_count

    def on_train_begin(self, net: NeuralNet, **kwargs: object) -> None:
        self.bar_ = tqdm(total=self.step_count, desc="Training", unit="step")

    def on_batch_end(
        self, net: NeuralNet, training: bool = False, **kwargs: object
    ) -> None:
        if training:
            self.bar_.update()

    def on_epoch_end(self, net: NeuralNet, **kwargs: object) -> None:
        record = net.history[-1]
        keys = [key for key in ("train_loss", "valid_loss") if key in record]
        self.bar_.set_postfix({key: record[key] for key in keys}, refresh=False)

    def on_train_end(self, net: NeuralNet, **kwargs: object) -> None:
        self.bar_.close()
