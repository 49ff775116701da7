"""
Running a Pipeline in onnxruntime
=================================

:func:`~sknl.to_onnx` writes scikit-learn's steps and the model as one graph. This
example runs the file with onnxruntime alone, and compares the probabilities.
"""

import tempfile
from pathlib import Path

import onnxruntime
from matplotlib import pyplot
from sklearn.datasets import make_classification
from sklearn.feature_selection import SelectKBest

from sknl import HBFNClassifier, Pipeline, to_onnx

X, y = make_classification(600, n_informative=5, random_state=0)
model = Pipeline([SelectKBest(k=8), HBFNClassifier(random_state=0)])
model.fit(X[:400], y[:400])

with tempfile.TemporaryDirectory() as directory:
    to_onnx(model, path := Path(directory, "model.onnx"), X[:400])
    session = onnxruntime.InferenceSession(path)
print("Outputs:", [output.name for output in session.get_outputs()])

(probabilities,) = session.run(["probabilities"], {"X": X[400:]})
expected = model.predict_proba(X[400:])
figure, ax = pyplot.subplots(figsize=(6, 3.5), layout="constrained")
ax.scatter(expected[:, 1], (probabilities - expected)[:, 1], s=10)
ax.set(xlabel="probability from the estimator", ylabel="onnxruntime minus estimator")
pyplot.show()
