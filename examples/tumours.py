"""Tell malignant tumours from benign ones, and trade false alarms for fewer missed cases."""

from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import ConfusionMatrixDisplay, recall_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tinygraph.models import LogisticRegression, plots

data = load_breast_cancer()
y = data.target_names[data.target]
X_train, X_test, y_train, y_test = train_test_split(data.data, y, stratify=y, random_state=0)

for threshold in (0.5, 0.1):
    model = make_pipeline(StandardScaler(), LogisticRegression(threshold=threshold))
    predicted = model.fit(X_train, y_train).predict(X_test)
    found = recall_score(y_test, predicted, pos_label="malignant")
    accuracy = model.score(X_test, y_test)
    print(f"threshold {threshold}: accuracy {accuracy:.1%}, malignant tumours found {found:.1%}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
two_features = LogisticRegression().fit(X_train[:, :2], y_train)
plots.decision_regions(two_features, X_test[:, :2], y_test, ax=left)
left.set(title="Two of the features", xlabel=data.feature_names[0], ylabel=data.feature_names[1])
ConfusionMatrixDisplay.from_predictions(y_test, predicted, cmap="Blues", colorbar=False, ax=right)
right.set_title(f"All 30, at threshold {threshold}")
Path("out").mkdir(exist_ok=True)
figure.savefig("out/tumours.png")
