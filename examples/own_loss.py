"""Write the loss of one row, and get a model: Huber's loss shrugs off outliers."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from tinygraph.models import GraphRegressor, LinearRegression, plots


def huber(z, y):
    error = abs(z - y)
    return np.where(error < 1, error**2 / 2, error - 0.5)


rng = np.random.default_rng(0)
X = np.linspace(0, 10, 40)[:, None]
y = 1 + 2 * X[:, 0] + rng.normal(size=40)
y[-9::2] -= 18  # five faulty readings

models = {"least squares": LinearRegression(), "Huber": GraphRegressor(loss=huber)}
figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained", sharey=True)
for ax, (name, model) in zip(axes, models.items(), strict=True):
    model.fit(X, y)
    print(f"{name}: slope {model.coef_[0]:.2f}, where the true one is 2")
    plots.fitted_line(model, X, y, ax=ax).set_title(name)
    ax.label_outer()

Path("out").mkdir(exist_ok=True)
models["Huber"].graph(X, y).save("out/own_loss_graph.svg")
figure.savefig("out/own_loss.png")
