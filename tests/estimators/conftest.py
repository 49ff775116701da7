import pytest

from sknl import HBFNClassifier, NLCNNClassifier


@pytest.fixture(params=[NLCNNClassifier, HBFNClassifier])
def model(request):
    return request.param(solver="gradient", max_epochs=4, random_state=0)
