"""Fit a line to 15 points by gradient descent, one update at a time."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import tinygraph as tg
from tinygraph.models import LinearRegression, plots

# fmt: off
x = np.array([1.65, 1.23, 2.77, 1.85, 3.08, 4.62, 3.58, 4.42,
              4.85, 6.08, 5.65, 6.85, 6.85, 8.00, 8.96])
y = np.array([1.18, 2.23, 1.59, 3.36, 3.82, 3.91, 6.36, 6.23,
              5.18, 5.64, 8.18, 7.05, 9.50, 7.50, 9.00])
# fmt: on


def cost(theta):
    b, w = theta
    return np.mean((b + w * x - y) ** 2) / 2


path = [np.zeros(2)]
print("update  cost before  b after  w after")
for update in range(1, 3001):
    value, gradient = tg.value_and_grad(cost)(path[-1])
    path.append(path[-1] - 0.01 * gradient)
    if update in (1, 2, 17, 3000):
        print(f"{update:6}  {value:11.5f}  {path[-1][0]:7.5f}  {path[-1][1]:7.5f}")

model = LinearRegression().fit(x[:, None], y)
print(f"optimum              {model.intercept_:7.5f}  {model.coef_[0]:7.5f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
plots.descent_path(cost, path, names=("b", "w"), ax=left).set_title("Down the cost's contours")
plots.fitted_line(model, x[:, None], y, ax=right).set_title("The line at the bottom")
Path("out").mkdir(exist_ok=True)
figure.savefig("out/regression_by_steps.png")
