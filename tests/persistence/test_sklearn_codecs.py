"""Saving of scikit-learn's steps and wrappers."""

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_selection import SelectFromModel, SelectKBest, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    StratifiedKFold,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer, StandardScaler

from sknl import WindowSplit, load, save
from tests.data import make_table
from tests.exported import make_hbfn

X, y = make_table()
y = np.where(y == 0, "normal", "leak")
F2_SCORER = make_scorer(fbeta_score, beta=2, pos_label="leak")


def assert_round_trip(model, path):
    save(model.fit(X, y), path)
    restored = load(path)
    assert type(restored) is type(model)
    np.testing.assert_array_equal(restored.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(restored.predict(X), model.predict(X))
    assert restored.fit(X, y).predict(X).shape == y.shape


@pytest.mark.parametrize(
    "step",
    [
        make_column_transformer(
            (StandardScaler(), make_column_selector(dtype_include=np.number)),
            (SplineTransformer(), X.columns[:2]),
            ("passthrough", X.dtypes == "float64"),
        ),
        SelectFromModel(RandomForestClassifier(3, random_state=0)),
        SelectFromModel(GradientBoostingClassifier(n_estimators=2, random_state=0)),
        make_pipeline(StandardScaler(), FunctionTransformer(np.tanh)),
    ],
    ids=["columns", "forest", "boosting", "ufunc"],
)
def test_step_round_trip(step, tmp_path):
    assert_round_trip(make_pipeline(step, make_hbfn(max_epochs=1)), tmp_path / "model")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: CalibratedClassifierCV(model, cv=WindowSplit(2)),
        lambda model: CalibratedClassifierCV(model, method="temperature", cv=2),
        lambda model: CalibratedClassifierCV(
            FrozenEstimator(model.fit(X, y)), method="isotonic"
        ),
        lambda model: FixedThresholdClassifier(model, threshold=0.9, pos_label="leak"),
        lambda model: TunedThresholdClassifierCV(
            model, scoring=F2_SCORER, cv=StratifiedKFold(2)
        ),
    ],
    ids=["sigmoid", "temperature", "isotonic", "fixed", "tuned"],
)
def test_wrapper_round_trip(wrap, tmp_path):
    assert_round_trip(wrap(make_hbfn(max_epochs=1)), tmp_path / "model")


def test_score_function_is_restored(tmp_path):
    save(make_pipeline(SelectKBest(f_regression), make_hbfn()), tmp_path / "model")
    assert load(tmp_path / "model")[0].score_func is f_regression


def test_step_with_user_code_is_refused(tmp_path):
    columns = make_column_transformer((FunctionTransformer(assert_round_trip), [0]))
    with pytest.raises(TypeError, match="FunctionTransformer cannot be saved"):
        save(make_pipeline(columns, make_hbfn()), tmp_path / "model")


def test_tree_with_invalid_index_is_refused(tmp_path):
    selector = SelectFromModel(RandomForestClassifier(2, random_state=0)).fit(X, y)
    selector.estimator_[1].tree_.children_right[0] = 10**6
    save(make_pipeline(selector, make_hbfn()), tmp_path / "model")
    with pytest.raises(ValueError, match="damaged.*node index"):
        load(tmp_path / "model")
