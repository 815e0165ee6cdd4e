"""Write the saved fit that stands for the current file format. Run it once for each new format."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import credibly as cr
from credibly.model.spec import FORMAT

rng, n = np.random.default_rng(1), 60
frame = pd.DataFrame(
    {
        "km/h": rng.normal(size=n),
        "z": rng.uniform(1, 3, n),
        "size": pd.Categorical(rng.choice(["small", "large"], n), ["small", "large"]),
        "day": pd.date_range("2024-01-01", periods=n),
        "g": rng.choice(list("abcdef"), n),
        "w": rng.integers(1, 3, n),
        "y": np.exp(rng.normal(size=n)),
    },
    index=pd.Index([f"r{row}" for row in range(n)], name="id"),
)
formulas = [
    "y | weights(w) ~ `km/h` * size + poly(z, 2) + day + offset(log(z)) + (`km/h` | g)",
    "sigma ~ size",
]
model = cr.Model(formulas, frame, "lognormal", {"km/h": "student_t(3, 0, 1)", "cor": "lkj(3)"})
idata = model.fit(chains=2, seed=1).isel(draw=slice(0, 5))
path = Path(__file__).with_name(f"format_{FORMAT}.nc")
cr.save(idata, path)
scored = cr.log_likelihood(idata)
expected = {
    "mean": cr.predict(idata, frame[:3], "mean")["mean"].to_dict(),
    "log_likelihood": float(scored["log_likelihood"]["y"].sum()),
    "log_prior": sum(float(v.sum()) for v in scored["log_prior"].data_vars.values()),
}
path.with_suffix(".json").write_text(json.dumps(expected, indent=2) + "\n")
