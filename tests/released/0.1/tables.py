import pandas as pd
import tikhon as tk

frame = pd.DataFrame(
    {
        "price": ["1.234,50", "980,00", "n/a", "2.100,25"],
        "sold": ["31/01/2024", "02/02/2024", "15/02/2024", "01/03/2024"],
        "city": ["Oslo", "Rome", "Oslo ", None],
    }
)
model = tk.LinearRegressor().fit(frame, [3.1, 2.4, 2.9, 4.0])
print(model.summary())
