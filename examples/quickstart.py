"""Train on a simulated reactor, score on new runs, export, and run the file."""

import numpy as np
import onnxruntime

from sknl import NLCNNClassifier, make_windows, to_onnx
from sknl.datasets import make_reactor_faults

train, test = make_reactor_faults(random_state=0), make_reactor_faults(random_state=1)
X, y, _ = make_windows(train.runs, train.labels, sensors=train.sensor_names)
X_test, y_test, _ = make_windows(test.runs, test.labels, sensors=test.sensor_names)

model = NLCNNClassifier(verbose=1).fit(X, y)
print(f"Accuracy on unseen runs: {model.score(X_test, y_test):.3f}")

to_onnx(model, "reactor.onnx")
session = onnxruntime.InferenceSession("reactor.onnx")
(labels,) = session.run(["label"], {"X": np.asarray(X_test[::100])})
agreement = np.mean(labels == model.predict(X_test[::100]))
print(f"onnxruntime agrees with the model on {agreement:.0%} of {len(labels)} windows.")
