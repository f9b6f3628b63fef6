"""tinygraph from end to end: build a model as a graph, check it, compile it, train it, draw it."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import cross_val_predict, train_test_split
from sklearn.preprocessing import StandardScaler

import tinygraph as tg
from tinygraph.models import LinearRegression, LinearSVM

tumours = load_breast_cancer()
X, X_test, y, y_test = train_test_split(
    tumours.data, tumours.target.astype(float), stratify=tumours.target, random_state=0
)
scaler = StandardScaler().fit(X)
X, X_test = scaler.transform(X), scaler.transform(X_test)


def probability(w, b, X):
    return tg.sigmoid(tg.add(tg.matmul(X, w), b))


def log_loss(w, b, X, y):
    p = probability(w, b, X).named("p")
    loss = -tg.mean(y * tg.log(p) + (1 - y) * tg.log(1 - p))
    return loss.named("loss")


print("Logistic regression from matmul, add, sigmoid and log, on the breast-cancer data")
w, b = np.zeros(X.shape[1]), np.zeros(())
print(" ", tg.gradcheck(lambda w, b: log_loss(w, b, X, y), w, b))

step = tg.compile(tg.value_and_grad(log_loss, argnums=(0, 1)))
for i in range(301):
    loss, (w_gradient, b_gradient) = step(w, b, X, y)
    w, b = w - 0.5 * w_gradient, b - 0.5 * b_gradient
    if i % 100 == 0:
        print(f"  compiled step {i:3}: loss {loss:.4f}")
print(f"  held-out accuracy {np.mean((probability(w, b, X_test) >= 0.5) == y_test):.1%}")

print("Linear SVM, on the same data")
svm = LinearSVM(C=0.1).fit(X, y)
print(f"  held-out accuracy {svm.score(X_test, y_test):.1%}, {len(svm.support_)} support vectors")

print("Linear regression, on the diabetes data")
patients, progress = load_diabetes(return_X_y=True)
predicted = cross_val_predict(LinearRegression(), patients, progress, cv=10)
print(f"  mean squared error over 10 folds {mean_squared_error(progress, predicted):.1f}")

w, b = tg.Tensor(w, requires_grad=True, name="w"), tg.Tensor(b, requires_grad=True, name="b")
diagrams = {
    "logistic_regression": tg.draw(log_loss, w, b, X, y, labels={w: tumours.feature_names}),
    "svm": svm.graph(X, y),
    "linear_regression": LinearRegression().fit(patients, progress).graph(patients, progress),
}
print("Diagrams; each page steps through backpropagation in a browser")
Path("out").mkdir(exist_ok=True)
for name, diagram in diagrams.items():
    print(" ", diagram.save(f"out/{name}.svg"), "and", diagram.save(f"out/{name}.html"))
