"""Your own fusion of an observation's photos, on the baseline's features and folds.

After `firstrun demo`: python examples/fusion.py firstrun-demo/plant2014/data firstrun-demo/plant2014/model
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import firstrun

folder, model = Path(sys.argv[1]), sys.argv[2]


def pooled(columns: dict[str, np.ndarray]) -> tuple[np.ndarray, list[int]]:
    """The idea to try: pool the features, and classify once. Also gives each observation's first photo."""
    groups: dict[str, list[int]] = {}
    for row, observation in enumerate(columns["observation"]):
        groups.setdefault(observation, []).append(row)
    features = [np.hstack([columns["photo"][rows].mean(0), columns["photo"][rows].max(0)]) for rows in groups.values()]
    return np.array(features), [rows[0] for rows in groups.values()]


train, test = (firstrun.features("plant2014", folder / part, model) for part in ("train", "test"))
features, firsts = pooled(train)
head = make_pipeline(StandardScaler(), PCA(), LogisticRegression(max_iter=1000))
search = GridSearchCV(head, {"pca__n_components": [0.8, 0.95, 0.99]}, cv=PredefinedSplit(train["fold"][firsts]))
search.fit(features, train["label"][firsts])

probabilities = search.predict_proba(pooled(test)[0])  # A row for each observation.
run, _ = firstrun.write_run("plant2014", probabilities, folder / "test", "runs/fusion", search.classes_, team="pooled")
baseline, _ = firstrun.predict("plant2014", folder / "test", "runs/fusion", model, team="baseline")
print(firstrun.compare("plant2014", [run, baseline], folder / "testwithgroundtruthxml", published=False).text())
