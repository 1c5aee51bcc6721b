"""Forests answer as the libraries that trained them do."""

import itertools
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import treelite
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from treelite import model_builder

from e2e import forest_models as forests
from e2e.forest_models import FEATURES, ask

SHAP = "treeshap_output"
EXPLAINED = 150


@dataclass
class Case:
    """A saved forest, and what its library says of the rows x."""

    file: str
    content: bytes
    x: np.ndarray
    scores: np.ndarray
    shap: np.ndarray | None = None
    classes: np.ndarray | None = None


def awkward_rows(splits, *, missing=True):
    """Ordinary rows, odd values, and each threshold with its neighbours in FP32."""
    rng = np.random.default_rng(1)
    odd = [0.0, -0.0, 1e-35, -1e-35, 2e-35, -2e-35, 1e-44, -0.5, -1, 2.5, 69, 70, 1e4, 3e38, -3e38]
    edits = [(feature, value) for feature in range(FEATURES) for value in odd]
    for i in rng.permutation(len(splits))[:300]:
        feature, nearest = splits[i][0], np.float32(np.clip(splits[i][1], -3e38, 3e38))
        edits += [
            (feature, np.nextafter(nearest, to)) for to in np.float32([-np.inf, nearest, np.inf])
        ]
    x = forests.rows(1, 203 + 2 * len(edits), missing=missing)
    for row, (feature, value) in zip(x[203:], edits * 2, strict=True):
        row[feature] = value
    return rng.permutation(x)


def splits_of(model):
    trees = map(model.get_tree_accessor, range(model.num_tree))
    return [
        (feature, threshold)
        for tree in trees
        for kind, feature, threshold in zip(
            *map(tree.get_field, ("node_type", "split_index", "threshold")), strict=True
        )
        if kind == 1
    ]


def boosted(kind, form="json", explains=True, **parameters):
    booster = forests.train_xgboost(kind, **parameters)
    content = bytes(booster.save_raw(form))
    x = awkward_rows(splits_of(treelite.frontend.from_xgboost(booster)))
    scores = booster.inplace_predict(x)
    data = xgboost.DMatrix(
        x[:EXPLAINED], feature_types=booster.feature_types, enable_categorical=True
    )
    shap = booster.predict(data, pred_contribs=True) if explains else None
    classes = {"binary": scores > 0.5, "binaries": scores > 0.5, "classes": scores.argmax(-1)}
    return Case(f"xgboost.{form}", content, x, scores, shap, classes.get(kind))


def light(kind, **parameters):
    booster = forests.train_lightgbm(kind, **parameters)
    x = awkward_rows(splits_of(treelite.frontend.from_lightgbm(booster)))
    scores = booster.predict(x, num_threads=1)
    shap = booster.predict(x[:EXPLAINED], pred_contrib=True, num_threads=1)
    shap = shap.reshape(EXPLAINED, -1, FEATURES + 1).squeeze()
    if parameters.get("boosting") == "rf":
        shap /= booster.current_iteration()  # LightGBM explains the sum, and predicts the mean
    classes = {"binary": scores > 0.5, "classes": scores.argmax(-1)}
    return Case("model.txt", booster.model_to_string().encode(), x, scores, shap, classes.get(kind))


def scikit(estimator, kind, missing=True, **parameters):
    x = forests.rows(0, 600, missing=missing)
    fitted = estimator(random_state=0, **parameters).fit(x, forests.target(x, kind))
    model = treelite.sklearn.import_model(fitted)
    x = awkward_rows(splits_of(model), missing=missing)
    for feature in parameters.get("categorical_features", []):
        x = x[np.isin(x[:, feature], range(forests.CATEGORIES[feature])) | np.isnan(x[:, feature])]
    classes = None
    if estimator is ensemble.IsolationForest:
        scores = -fitted.score_samples(x)
    elif not hasattr(fitted, "predict_proba"):
        scores = fitted.predict(x)
    else:
        scores, classes = np.array(fitted.predict_proba(x)), fitted.predict(x)
        if kind == "binaries":
            scores = scores.swapaxes(0, 1)
        elif kind == "binary" and "Boosting" in estimator.__name__:
            scores = scores[:, 1]
    return Case("checkpoint.tl", model.serialize_bytes(), x, scores, None, classes)


def built(operator):
    """Uses the comparisons that no library trains, on a threshold between two FP32 values."""
    builder = model_builder.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=model_builder.Metadata(FEATURES, "kRegressor", False, 1, [1], (1, 1)),
        tree_annotation=model_builder.TreeAnnotation(4, [0] * 4, [0] * 4),
        postprocessor=model_builder.PostProcessorFunc("identity"),
        base_scores=[0.25],
    )
    splits = [(0, 0.1), (1, 0.0), (2, 0.5), (3, -1e300)]
    for feature, threshold in splits:
        builder.start_tree()
        builder.start_node(0)
        builder.numerical_test(
            feature,
            threshold,
            default_left=feature % 2 == 0,
            opname=operator,
            left_child_key=1,
            right_child_key=2,
        )
        builder.end_node()
        for key in (1, 2):
            builder.start_node(key)
            builder.leaf(key * 2.0**feature)
            builder.end_node()
        builder.end_tree()
    model, x = builder.commit(), awkward_rows(splits)
    scores = treelite.gtil.predict(model, x.astype(np.float64)).squeeze()
    return Case("checkpoint.tl", model.serialize_bytes(), x, scores)


VECTORS = {"multi_strategy": "multi_output_tree", "explains": False}
BAGGED = {"boosting": "rf", "bagging_fraction": 0.6, "bagging_freq": 1}
SOFTPROB = {"objective": "multi:softprob", "num_class": 4}
CASES = {
    "xgb_real": partial(boosted, "real", base_score=7),
    "xgb_deep": partial(boosted, "real", "ubj", max_depth=16, min_child_weight=0, reg_lambda=0),
    "xgb_pruned": partial(boosted, "real", tree_method="exact", gamma=30),
    "xgb_binary": partial(boosted, "binary", "ubj", objective="binary:logistic"),
    "xgb_raw": partial(boosted, "binary", objective="binary:logitraw"),
    "xgb_hinge": partial(boosted, "binary", objective="binary:hinge"),
    "xgb_classes": partial(boosted, "classes", **SOFTPROB),
    "xgb_parallel": partial(boosted, "classes", num_parallel_tree=2, subsample=0.7, **SOFTPROB),
    "xgb_categorical": partial(boosted, "real", categorical=True),
    "xgb_one_hot": partial(boosted, "real", "ubj", categorical=True, max_cat_to_onehot=100),
    "xgb_dart": partial(boosted, "real", booster="dart", rate_drop=0.4),
    "xgb_poisson": partial(boosted, "positive", objective="count:poisson"),
    "xgb_gamma": partial(boosted, "positive", objective="reg:gamma"),
    "xgb_tweedie": partial(boosted, "positive", objective="reg:tweedie"),
    "xgb_cox": partial(boosted, "positive", objective="survival:cox"),
    "xgb_absolute": partial(boosted, "real", objective="reg:absoluteerror"),
    "xgb_quantiles": partial(
        boosted, "real", objective="reg:quantileerror", quantile_alpha=[0.2, 0.8]
    ),
    "xgb_rank": partial(boosted, "binary", objective="rank:ndcg"),
    "xgb_targets": partial(boosted, "reals"),
    "xgb_labels": partial(boosted, "binaries", objective="binary:logistic"),
    "xgb_vectors": partial(boosted, "reals", **VECTORS),
    "xgb_class_vectors": partial(boosted, "classes", "ubj", **SOFTPROB, **VECTORS),
    "lgb_real": partial(light, "real", num_leaves=90),
    "lgb_never_missing": partial(light, "real", missing=False),
    "lgb_zero_missing": partial(light, "real", zero_as_missing=True),
    "lgb_categorical": partial(light, "real", categorical=True),
    "lgb_categorical_zero": partial(light, "real", categorical=True, zero_as_missing=True),
    "lgb_binary": partial(light, "binary", objective="binary", sigmoid=0.7),
    "lgb_classes": partial(light, "classes", objective="multiclass", num_class=4),
    "lgb_one_versus_all": partial(light, "classes", objective="multiclassova", num_class=4),
    "lgb_bagged": partial(light, "classes", objective="multiclass", num_class=4, **BAGGED),
    "lgb_dart": partial(light, "real", boosting="dart", skip_drop=0),
    "lgb_poisson": partial(light, "positive", objective="poisson"),
    "lgb_root": partial(light, "real", reg_sqrt=True),
    "lgb_lambda": partial(light, "binary", objective="cross_entropy_lambda"),
    "lgb_stump": partial(light, "real", min_gain_to_split=1e9),
    "sk_forest": partial(scikit, ensemble.RandomForestRegressor, "real", n_estimators=9),
    "sk_targets": partial(scikit, ensemble.RandomForestRegressor, "reals", n_estimators=3),
    "sk_binary": partial(scikit, ensemble.RandomForestClassifier, "binary", n_estimators=8),
    "sk_classes": partial(scikit, ensemble.ExtraTreesClassifier, "classes", n_estimators=9),
    "sk_labels": partial(scikit, ensemble.RandomForestClassifier, "binaries", n_estimators=5),
    "sk_boosted": partial(
        scikit, ensemble.GradientBoostingClassifier, "classes", missing=False, n_estimators=5
    ),
    "sk_histogram": partial(scikit, ensemble.HistGradientBoostingClassifier, "binary", max_iter=6),
    "sk_categorical": partial(
        scikit,
        ensemble.HistGradientBoostingRegressor,
        "real",
        max_iter=6,
        categorical_features=list(forests.CATEGORIES),
    ),
    "sk_isolation": partial(
        scikit, ensemble.IsolationForest, "real", missing=False, n_estimators=9
    ),
    "greater": partial(built, ">"),
    "greater_or_equal": partial(built, ">="),
    "less": partial(built, "<"),
}


@pytest.fixture(scope="module")
def cases():
    return {name: make() for name, make in CASES.items()}


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory, cases):
    repository = tmp_path_factory.mktemp("forests")
    for name, case in cases.items():
        outputs = {"output__0": case.scores.shape[1:] or [1]}
        if case.shap is not None:
            outputs[SHAP] = case.shap.shape[1:]
        elif name == "sk_classes":
            outputs[SHAP] = [4, FEATURES + 1]
        configs = {name: forests.config(outputs)}
        if case.classes is not None:
            outputs = {"output__0": case.classes.shape[1:] or [1]}
            configs[f"{name}_class"] = forests.config(outputs, is_classifier=True)
        for model, text in configs.items():
            forests.place(repository, model, case.file, text).write_bytes(case.content)
    return serve_module(repository)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_its_library(server, cases, name):
    case = cases[name]
    scores = ask(server, name, case.x)
    assert scores.shape == case.scores.shape
    assert_allclose(scores, case.scores, rtol=1e-5, atol=5e-6)
    # A lone row takes another way through the trees.
    assert_array_equal(ask(server, name, case.x[:7]), scores[:7])
    if case.classes is not None:
        assert_array_equal(ask(server, f"{name}_class", case.x), case.classes)
    if case.shap is not None:
        assert_allclose(
            ask(server, name, case.x[:EXPLAINED], SHAP), case.shap, rtol=1e-4, atol=2e-5
        )


def test_shap_values_of_vector_leaves_follow_the_definition(server, cases):
    x = forests.rows(0, 600)
    forest = ensemble.ExtraTreesClassifier(random_state=0, n_estimators=9)
    forest.fit(x, forests.target(x, "classes"))
    row = cases["sk_classes"].x[0]

    def expected(tree, known, node=0):
        left, right, feature = (
            tree.children_left[node],
            tree.children_right[node],
            tree.feature[node],
        )
        if left < 0:
            return tree.value[node, 0]
        if feature in known:
            missing = np.isnan(row[feature])
            goes_left = (
                tree.missing_go_to_left[node] if missing else row[feature] <= tree.threshold[node]
            )
            return expected(tree, known, left if goes_left else right)
        weights = tree.weighted_n_node_samples
        return sum(weights[c] * expected(tree, known, c) for c in (left, right)) / weights[node]

    worth = {
        frozenset(known): np.mean([expected(e.tree_, known) for e in forest.estimators_], axis=0)
        for size in range(FEATURES + 1)
        for known in itertools.combinations(range(FEATURES), size)
    }
    want = [
        sum(
            (worth[known | {i}] - worth[known]) / (FEATURES * math.comb(FEATURES - 1, len(known)))
            for known in worth
            if i not in known
        )
        for i in range(FEATURES)
    ]
    got = ask(server, "sk_classes", row[None], SHAP)[0]
    assert_allclose(got.T, [*want, worth[frozenset()]], atol=1e-6)
