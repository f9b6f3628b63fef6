"""A linear model draws a curved boundary on polynomial features. C sets how closely it fits."""

from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import make_circles
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from tinygraph.models import LogisticRegression, plots

X, y = make_circles(150, noise=0.22, factor=0.45, random_state=0)
X_new, y_new = make_circles(2000, noise=0.22, factor=0.45, random_state=1)

figure, axes = plt.subplots(1, 3, figsize=(10, 3.5), layout="constrained", sharey=True)
for ax, (degree, C) in zip(axes, [(1, 1), (6, 1), (6, 100_000)], strict=True):
    model = make_pipeline(PolynomialFeatures(degree, include_bias=False), LogisticRegression(C))
    model.fit(X, y)
    title = f"degree {degree}, C = {C:,}"
    print(f"{title}: {model.score(X, y):.1%} in training, {model.score(X_new, y_new):.1%} on new")
    plots.decision_regions(model, X, y, ax=ax).set_title(title)
    ax.label_outer()

Path("out").mkdir(exist_ok=True)
figure.savefig("out/polynomial_boundary.png")
