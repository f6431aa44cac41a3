import numpy as np
from sklearn.tree import DecisionTreeRegressor

import tikhon as tk

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
y = np.sin(2 * X[:, 0]) + 0.3 * rng.normal(size=300)

tree = DecisionTreeRegressor(random_state=0)
tuned = tk.Tuned(tree, {"max_depth": [1, 2, 3, 4, 6, 8]}, rule="1se").fit(X, y)
print(tuned.best_params_, tuned.predict(X[:2]))
print(tuned.summary())
figure = tuned.plot()

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

texts = ["a fine film", "a dull film", "fine acting", "dull and slow"] * 10
liked = [True, False] * 20

pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
tuned = tk.Tuned(pipeline, {"logisticregression__C": [0.1, 1, 10]}, scoring="roc_auc", risk=5)
print(tuned.fit(texts, liked).best_score_)
