import tikhon as tk
from sklearn.datasets import load_diabetes

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)

model = tk.Regressor().fit(X, y)
print(model.summary())

print(tk.assess(tk.Regressor(), X, y).summary())

lasso = tk.LinearRegressor(penalty="lasso", rule="1se", keep=["age"]).fit(X, y)
print(lasso.summary().to_frame())
print(lasso.curve_.knob.alpha[:3], lasso.curve_.risk[:3])

additive = tk.AdditiveRegressor().fit(X, y)
additive.plot(X, y).savefig("effects.png")

new = X.head(3).assign(bmi=[22, 31, 90])
print(model.predict(new))
print(model.predict_interval(new, level=0.9))
assert model.outside(new).tolist() == [False, False, True]  # nobody had a BMI near 90

tk.save(model, "diabetes.tikhon")
assert (tk.load("diabetes.tikhon").predict(new) == model.predict(new)).all()
