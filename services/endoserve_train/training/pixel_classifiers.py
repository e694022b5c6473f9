"""Fits the bleeding paper's random tree, random forest and logistic model tree."""

from collections.abc import Callable

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from endoserve.arrays import Array
from endoserve_train.architectures.bleeding_paper import TreeEnsemble

_COLOR_COLUMNS = [0, 1, 2, 3, 4]
# Feature columns. The paper's texture feature T1 is column 5. The keys appear in cards' `figures`.
FEATURE_SETS = {
    "texture": list(range(5, 27)),
    "colour": _COLOR_COLUMNS,
    "all": list(range(27)),
    "five_top": _COLOR_COLUMNS + [4 + number for number in (4, 6, 8, 13, 14)],
    "five_different": _COLOR_COLUMNS + [4 + number for number in (4, 6, 9, 11, 13)],
}
MAX_DEPTH = 8  # bounds the inference time


def _fit_random_tree(features: Array, labels: Array, columns: list[int], seed: int) -> TreeEnsemble:
    tree = DecisionTreeClassifier(max_depth=MAX_DEPTH, max_features="log2", random_state=seed)
    return _convert_trees([tree.fit(features[:, columns], labels)], columns)


def _fit_random_forest(
    features: Array, labels: Array, columns: list[int], seed: int
) -> TreeEnsemble:
    forest = RandomForestClassifier(12, max_depth=MAX_DEPTH, min_samples_leaf=5, random_state=seed)
    return _convert_trees(forest.fit(features[:, columns], labels).estimators_, columns)


def _fit_logistic_model_tree(
    features: Array, labels: Array, columns: list[int], seed: int
) -> TreeEnsemble:
    selected = features[:, columns]
    tree = DecisionTreeClassifier(max_depth=3, min_samples_leaf=0.03, random_state=seed)
    leaves = tree.fit(selected, labels).apply(selected)
    ensemble = _convert_trees([tree], columns)
    ensemble.slopes = torch.zeros(len(ensemble.intercepts), features.shape[1])
    mean, deviation = selected.mean(axis=0), selected.std(axis=0) + 1e-6
    for leaf in np.unique(leaves):
        if len(set(leaf_labels := labels[leaves == leaf])) > 1:
            model = LogisticRegression(alpha=10, max_iter=300)
            model.fit((selected[leaves == leaf] - mean) / deviation, leaf_labels)
            slopes = model.coef_[0] / deviation
            ensemble.slopes[leaf, columns] = torch.from_numpy(slopes).float()
            ensemble.intercepts[leaf] = float(model.intercept_[0] - slopes @ mean)
    return ensemble


# Each takes the features, the labels, the columns to use and a seed.
CLASSIFIERS: dict[str, Callable[[Array, Array, list[int], int], TreeEnsemble]] = {
    "random_tree": _fit_random_tree,
    "random_forest": _fit_random_forest,
    "logistic_model_tree": _fit_logistic_model_tree,
}


def _convert_trees(estimators: list[DecisionTreeClassifier], columns: list[int]) -> TreeEnsemble:
    trees = [estimator.tree_ for estimator in estimators]
    roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
    children = []
    for root, tree in zip(roots, trees, strict=True):
        pairs = np.c_[tree.children_left, tree.children_right]
        children.append(root + np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs))
    probabilities = np.concatenate([tree.value[:, 0, 1] for tree in trees]).clip(1e-4, 1 - 1e-4)
    state = {
        "roots": roots,
        "tested": np.array(columns)[np.concatenate([tree.feature.clip(0) for tree in trees])],
        "limits": np.concatenate([tree.threshold for tree in trees]).astype(np.float32),
        "children_": np.concatenate(children).ravel(),
        "intercepts": np.log(probabilities / (1 - probabilities)).astype(np.float32),
        "slopes": np.zeros(0, np.float32),
        "depth": np.array(max(tree.max_depth for tree in trees)),
    }
    ensemble = TreeEnsemble()
    ensemble.load_state_dict({name: torch.from_numpy(value) for name, value in state.items()})
    return ensemble
