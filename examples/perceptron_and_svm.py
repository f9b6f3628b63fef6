"""A perceptron stops at any separating line; the SVM finds the widest margin that C allows."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs

from tinygraph.models import LinearSVM, Perceptron, plots

X, y = make_blobs(n_samples=100, centers=2, random_state=42, cluster_std=2)
figure, axes = plt.subplots(1, 3, figsize=(10, 3.9), layout="constrained", sharey=True)

perceptron = Perceptron().fit(X, y)
margin = abs(perceptron.decision_function(X)).min() / np.linalg.norm(perceptron.coef_)
print(f"perceptron: margin {margin:.5f}")
plots.decision_regions(perceptron, X, y, ax=axes[0]).set_title("perceptron")

for ax, C in zip(axes[1:], [1, 0.01], strict=True):
    svm = LinearSVM(C).fit(X, y)
    print(f"SVM, C = {C}: margin {svm.margin_:.5f}, {len(svm.support_)} support vectors")
    plots.svm_margins(svm, X, y, ax=ax).set_title(f"SVM, C = {C}")

for ax in axes:
    ax.label_outer()
    ax.get_legend().remove()
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
Path("out").mkdir(exist_ok=True)
figure.savefig("out/perceptron_and_svm.png")
