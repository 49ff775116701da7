"""skorch callbacks that observe or interrupt training."""

from skorch.callbacks import Callback


class BatchRecorder(Callback):
    """Records the input of each batch, by whether it trains, and the learning rates."""

    def initialize(self):
        self.batches, self.rates = {True: [], False: []}, []
        return self

    def on_batch_end(self, net, batch, training, **kwargs):
        self.batches[training].append(batch[0]["X"].numpy())
        self.rates.append(net.optimizer_.param_groups[0]["lr"])


class Interrupter(Callback):
    def on_epoch_end(self, net, **kwargs):
        raise KeyboardInterrupt
