import copy
import io
import json
import os
import pickle
import zipfile

import joblib
import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from skorch.callbacks import EpochTimer

from sknl import (
    ExpAugmenter,
    FlipAugmenter,
    HBFNClassifier,
    NLCNNClassifier,
    Pipeline,
    load,
    save,
)
from sknl._models.hyper_basis_head import HyperBasisHead
from sknl._persistence.estimator_codecs import ESTIMATOR_CODECS
from tests.data import (
    create_backbone,
    make_images,
    make_ragged_series,
    make_series,
    make_table,
    make_vectors,
)


def create_nlcnn(**parameters):
    return NLCNNClassifier(n_filters=8, n_layers=2, max_epochs=2, **parameters)


def create_hbfn(**parameters):
    return HBFNClassifier(n_neurons=6, max_epochs=2, random_state=0, **parameters)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.sknl"


def copy_with_save(model, path):
    save(model, path)
    return load(path)


def copy_with_joblib(model, path):
    joblib.dump(model, path)
    return joblib.load(path)


def rewrite_members(path, modify):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["model.json"])
    modify(document, members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"model.json": json.dumps(document)}).items():
            archive.writestr(name, content)
    return path


MODELS = [
    (
        create_nlcnn(
            augmenter=[ExpAugmenter(), FlipAugmenter()],
            class_weight={"a": 2},
            random_state=0,
        ),
        make_series,
    ),
    (
        create_nlcnn(
            structure="bilinear",
            constraint="sigmoid",
            random_state=np.random.RandomState(0),
        ),
        make_images,
    ),
    (
        create_nlcnn(
            per_filter=True,
            exponents=np.linspace(0.6, 2, 8)[:, None, None],
            random_state=0,
        ),
        make_ragged_series,
    ),
    (create_hbfn(field="full"), make_table),
    (create_hbfn(backbone=NLCNNClassifier(n_filters=4, max_epochs=2)), make_series),
]


def describe_parameters(model):
    return {
        name: pickle.dumps(value.get_state())
        if name == "random_state" and hasattr(value, "get_state")
        else repr(value)
        for name, value in model.get_params().items()
    }


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(("model", "make_data"), MODELS)
def test_copies_predict_and_continue_training_identically(
    model, make_data, method, path, monkeypatch
):
    X, y = make_data()
    y = np.array(list("abc"), object)[y]
    model = clone(model)
    model.fit(X, y) if method == "fit" else model.partial_fit(X, y, np.unique(y))
    # Recent releases of torch refuse the format that skorch passes to torch.load.
    monkeypatch.setattr("skorch.net.NeuralNet.__setstate__", None)
    copies = [
        copy_with_save(model, path),
        copy_with_joblib(model, path),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ]
    losses, expected = model.history_[:, "train_loss"], model.predict_proba(X)
    rows = np.flatnonzero(y == "a")  # The other classes are replayed.
    stream = [X[i] for i in rows] if isinstance(X, list) else np.asarray(X)[rows]
    expected_after_update = model.partial_fit(stream, y[rows]).predict_proba(X)
    for restored in copies:
        assert describe_parameters(restored) == describe_parameters(model)
        assert restored.history_[:, "train_loss"] == losses
        assert restored.predict(X).dtype == object
        np.testing.assert_array_equal(restored.predict_proba(X), expected)
        np.testing.assert_array_equal(
            restored.partial_fit(stream, y[rows]).predict_proba(X),
            expected_after_update,
        )


def test_pickle_from_an_unavailable_device_loads_on_the_cpu():
    X, y = make_vectors()
    model = create_hbfn().fit(X, y)
    restore, (*state, _) = model.net_.__reduce__()
    net = restore(*state, "cuda:99")
    assert net.device == "cpu"
    np.testing.assert_allclose(net.predict_proba(X), model.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(
    "create_pipeline", [lambda *steps: Pipeline(list(steps)), make_pipeline]
)
def test_pipeline_with_scikit_learn_steps(create_pipeline, path):
    X, y = make_table()
    columns = ColumnTransformer(
        [("a", StandardScaler(), ["flow"])], remainder=SimpleImputer()
    )
    model = create_pipeline(
        ExpAugmenter(),
        columns,
        "passthrough",
        SelectKBest(k=3),
        PCA(3),
        create_hbfn(callbacks=[EpochTimer()]),
    )
    restored = copy_with_save(model.fit(X, y), path)
    assert type(restored) is type(model)
    assert restored[-1].callbacks is None
    np.testing.assert_array_equal(restored[0].scale_, model[0].scale_)
    np.testing.assert_array_equal(restored.predict_proba(X), model.predict_proba(X))


def test_unfitted_model_keeps_its_parameters(path):
    model = create_nlcnn(bounds=(0, 3), batch_size=np.int64(5))
    assert copy_with_save(model, path).get_params() == model.get_params()


@pytest.mark.parametrize("tag", ESTIMATOR_CODECS)
def test_codec_lists_every_parameter(tag):
    codec = ESTIMATOR_CODECS[tag]
    expected = set(codec.estimator_type().get_params())
    expected -= {"callbacks", "memory", "device"}
    assert set(codec.parameter_names.split()) == expected


def test_custom_backbone_must_be_passed_to_load(path):
    X, y = make_images()
    model = create_hbfn(
        backbone=create_backbone(), fine_tune_epochs=1, fine_tune_rate=0.01
    ).fit(X, y)
    save(model, path)
    with pytest.raises(ValueError, match=r"load\(path, backbone=module\)"):
        load(path)
    with pytest.raises(ValueError, match="backbone differs"):
        load(path, backbone=torch.nn.Conv2d(3, 5, 1))
    restored = load(path, backbone=create_backbone())
    np.testing.assert_array_equal(restored.predict_proba(X), model.predict_proba(X))


def test_damaged_and_newer_files_raise(path):
    model = create_hbfn().fit(*make_vectors())
    save(model, path)
    valid = path.read_bytes()
    corrupted = valid.replace(model.classes_.tobytes(), model.classes_[::-1].tobytes())
    for content in (valid[: len(valid) // 2], b"", corrupted, pickle.dumps(model)):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not an sknl model, or is truncated"):
            load(path)
    path.write_bytes(valid)
    rewrite_members(path, lambda document, _: document.update(format_version=3))
    with pytest.raises(ValueError, match="format version 3.*Upgrade"):
        load(path)


@pytest.mark.parametrize("is_added", [False, True])
@pytest.mark.parametrize(
    "location",
    [
        "parameters",
        "state",
        "state.input",
        "state.targets",
        "state.components",
        "state.components.head",
        "state.components.head.config",
        "state.components.head.tensors",
    ],
)
def test_missing_or_unknown_key_raises(location, is_added, path):
    def modify(document, _):
        node = document["model"]["value"]
        for key in location.split("."):
            node = node[key]
        node.update(extra=1) if is_added else node.popitem()

    save(create_hbfn().fit(*make_vectors()), path)
    with pytest.raises(ValueError, match="damaged"):
        load(rewrite_members(path, modify))


def test_bug_or_invalid_device_is_not_reported_as_damage(path, monkeypatch):
    save(create_hbfn().fit(*make_vectors()), path)
    for device in ("gpu", "cuda:99"):
        with pytest.raises(ValueError, match="^device"):
            load(path, device=device)

    def raise_key_error(*args):
        raise KeyError("bug")

    monkeypatch.setattr(HyperBasisHead, "__init__", raise_key_error)
    with pytest.raises(KeyError, match="bug"):
        load(path)


def test_load_runs_no_code_from_the_file(path, tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    def insert_pickled_array(_, members):
        buffer = io.BytesIO()
        np.save(buffer, np.array([DirectoryCreator()]), allow_pickle=True)
        members["0.npy"] = buffer.getvalue()

    save(create_hbfn().fit(*make_vectors()), path)
    with pytest.raises(ValueError, match="not an sknl model"):
        load(rewrite_members(path, insert_pickled_array))
    assert not (tmp_path / "created").exists()


def test_failed_save_keeps_the_old_file(path, monkeypatch):
    X, y = make_vectors()
    path.write_text("old")
    model = Pipeline([FunctionTransformer(lambda x: x), create_hbfn()]).fit(X, y)
    with pytest.raises(TypeError, match="FunctionTransformer cannot be saved"):
        save(model, path)

    def raise_interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(model[-1], path)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]
