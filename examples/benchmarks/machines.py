"""Accuracy and fit time on five development sets from real machines.

python examples/benchmarks/machines.py [--models NAME ...] [--seed-count N]

It reads SKNL_DATA/development/machines/NAME.npz, which holds X_train, y_train, X_test
and y_test. Every test set has another machine, load, bearing or operating point than
its training set.
"""

from classifiers import compare_models, create_parser
from common import get_data_directory

if __name__ == "__main__":
    directory = get_data_directory() / "development" / "machines"
    compare_models("machines", directory, create_parser(__doc__).parse_args())
