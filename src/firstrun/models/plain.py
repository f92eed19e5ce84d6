"""The plain recipe of the image tasks: scikit-learn's logistic regression on the backbone's class token."""

import warnings
from typing import TypedDict

import numpy as np
from scipy.special import softmax


class Logistic(TypedDict):
    """A row of weights and a bias for each class."""

    weights: np.ndarray
    bias: np.ndarray


def fit_logistic(features: np.ndarray, labels: np.ndarray, classes: int) -> Logistic:
    """With scikit-learn's usual penalty. A class that never occurs is never predicted."""
    from sklearn.linear_model import LogisticRegression

    weights, bias = np.zeros((classes, features.shape[1]), np.float32), np.full(classes, -30, np.float32)
    occurring = np.unique(labels)
    bias[occurring] = 0
    if len(occurring) > 1:
        with warnings.catch_warnings(action="ignore"):  # It warns of many classes, and of slow convergence.
            fitted = LogisticRegression(max_iter=1000).fit(features, labels)
        rows = occurring[-len(fitted.coef_) :]  # Of two classes, only the second has weights.
        weights[rows], bias[rows] = fitted.coef_, fitted.intercept_
    return {"weights": weights, "bias": bias}


def logistic_probabilities(model: Logistic, features: np.ndarray) -> np.ndarray:
    """All classes are alike for a row of zeros, which stands for a file that could not be read."""
    logits = features[:, : model["weights"].shape[1]] @ model["weights"].T + model["bias"]
    return softmax(logits.astype(np.float64) * features.any(1, keepdims=True), 1)
