"""Accuracy and fit time on UCR and UEA problems, on their official splits.

python examples/benchmarks/ucr.py [--development] [--models NAME ...] [--seed-count N]

It reads SKNL_DATA/ucr/NAME.npz, which holds X_train, y_train, X_test and y_test. With
--development it reads the 37 problems in SKNL_DATA/development/ucr, on which the
defaults were chosen.
"""

import numpy as np
from classifiers import MODELS, compare_models, create_parser
from common import get_data_directory, load_or_measure, print_results


def read_ts_file(file):
    """Return the series and labels of a .ts file."""
    lines = file.read_text().partition("@data")[2].split()
    rows = [line.split(":") for line in lines]
    series = [np.array([text.split(",") for text in row[:-1]], float) for row in rows]
    return series, [row[-1] for row in rows]


def measure_unequal_lengths(seed):
    """Return the accuracy of the default model on JapaneseVowels."""
    train, test = (
        read_ts_file(get_data_directory() / f"ucr/JapaneseVowels_{part}.ts")
        for part in ("TRAIN", "TEST")
    )
    return {"accuracy": MODELS["default"](seed).fit(*train).score(*test)}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--development", action="store_true")
    options = parser.parse_args()
    if options.development:
        compare_models(
            "ucr_development", get_data_directory() / "development/ucr", options
        )
        return
    compare_models("ucr", get_data_directory() / "ucr", options)
    results = [
        load_or_measure(
            "ucr", f"default JapaneseVowels {seed}", measure_unequal_lengths, seed
        )
        for seed in range(options.seed_count)
    ]
    print_results("default on JapaneseVowels", results)


if __name__ == "__main__":
    main()
