"""The effect of the exponents and augmenters on Tennessee Eastman.

python examples/benchmarks/ablation.py

To limit the run time, each setting trains for two epochs, with one seed.
"""

import warnings

from common import (
    compute_accuracies,
    load_or_measure,
    load_tennessee_eastman,
    print_results,
)

from sknl import ExpAugmenter, FailedSensorWarning, FlipAugmenter, NLCNNClassifier

SETTINGS = {
    "default": {},
    "exponents of 1": {"learn_exponents": False},
    "exponents of 0.5": {"learn_exponents": False, "exponents": 0.5},
    "exponents of 2": {"learn_exponents": False, "exponents": 2.0},
    "elementwise": {"structure": "elementwise"},
    "sigmoid": {"constraint": "sigmoid"},
    "ExpAugmenter((-2, 4), p=1)": {"augmenter": ExpAugmenter((-2, 4), p=1)},
    "FlipAugmenter()": {"augmenter": FlipAugmenter()},
}


def measure_setting(options, X, y, X_test, y_test):
    model = NLCNNClassifier(max_epochs=2, random_state=0, **options).fit(X, y)
    return compute_accuracies(model.predict(X_test), y_test)


if __name__ == "__main__":
    warnings.simplefilter("ignore", FailedSensorWarning)
    data = load_tennessee_eastman()
    for name, options in SETTINGS.items():
        print_results(
            name, [load_or_measure("ablation", name, measure_setting, options, *data)]
        )
