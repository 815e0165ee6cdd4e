"""`diagnose` as a classifier: right models, planted faults, and the mended models.

    python -m benchmarks.diagnosis --cases 40 --seed 1

Each case draws a family, a size, whether it has groups, and the form of its fault. A fault is
sized to be clear: its own test would have a z of about `CLEAR`, and it is never slight.
"""

import argparse
import time
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import signal, special

import credibly as cr

CLEAR = 8
COUNTS = ["poisson", "negative_binomial"]
MEASURES = ["normal", "student_t", "lognormal", "gamma", "beta", "weibull"]
CATEGORIES = ["bernoulli", "binomial", "cumulative"]
EVERY = MEASURES + COUNTS + CATEGORIES
FAMILIES = {
    "none": EVERY,
    "slight": EVERY,
    "distribution": ["normal", "normal", "normal", "poisson", "poisson", "binomial", "lognormal"],
    "spread": ["normal", "normal", "student_t", "lognormal", "gamma", "beta"],
    "curve": EVERY,
    "interaction": EVERY,
    "groups": EVERY,
    "serial": ["normal", "lognormal"],
    "outliers": ["normal", "normal", "lognormal", "poisson"],
}
# A row's noise, as an sd on the linear predictor's scale, and that predictor's centre.
NOISE = dict.fromkeys(EVERY, 0.5) | {"bernoulli": 2.2, "cumulative": 1.9, "binomial": 0.7}
NOISE |= {"normal": 1.0, "student_t": 1.15, "negative_binomial": 0.7, "weibull": 0.6}
CENTRE = dict.fromkeys(EVERY, 0.0) | dict.fromkeys(COUNTS, 1.5)

FORMS = {
    "distribution": [
        *("heavy", "laplace", "contaminated", "skewed", "left", "multiplicative", "ceiling"),
    ],
    "counts": ["overdispersed", "lognormal rates", "zeros"],
    "spread": ["number", "factor", "mean", "bowl", "proportional"],
    "curve": ["parabola", "wave", "hinge", "plateau", "bump", "step", "logarithm"],
    "interaction": ["numbers", "number by factor", "factors"],
    "groups": ["crossed", "slope", "factor slope", "nested", "slope alone"],
    "serial": ["ar1", "ar2", "moving average", "negative"],
    "outliers": ["scattered", "leverage", "one-sided"],
}


@dataclass
class Case:
    fault: str
    family: str
    rows: int
    grouped: bool
    balanced: bool  # or else with skewed, correlated predictors and unequal groups
    rng: np.random.Generator
    form: str = ""

    def __post_init__(self):
        counted = self.fault == "distribution" and self.family in (*COUNTS, "binomial")
        forms = FORMS.get("counts" if counted else self.fault, [""])
        # A moving average's correlation stops at a half, which is not clear among few rows.
        self.form = str(
            self.rng.choice([f for f in forms if f != "moving average" or self.rows > 99])
        )
        self.grouped |= self.form in ("slope", "factor slope", "nested")
        self.table = self._predictors()
        self.table["y"] = self._outcomes(self._linear())
        if self.family == "weibull":
            limit = self.rng.exponential(3, self.rows)
            self.table = self.table.assign(
                late=self.table.y > limit, y=self.table.y.clip(upper=limit)
            )
        left = {"binomial": "y | trials(n)", "weibull": "y | cens(late)"}.get(self.family, "y")
        self.formula = f"{left} ~ x + z + f + c" + " + (1 | g)" * self.grouped

    def _predictors(self):
        """With columns that the formula leaves out, which mean nothing unless a fault uses them."""
        rng, n, other = self.rng, self.rows, not self.balanced
        size = int(rng.choice([5, 10] if n < 200 else [5, 10, 20]))
        g = np.sort(rng.integers(n // size, size=n)) if other else np.arange(n) // size
        x = rng.gamma(6, size=n) if other else rng.uniform(size=n)
        z = rng.normal(size=n) + other * (0.4 * _standard(x) + rng.normal(size=n)[g] / 2)
        day = pd.Series(g).groupby(g).cumcount() if self.grouped else np.arange(n)
        columns = {
            "x": _standard(x) * (7 if other else 1) + 40 * other,
            "z": _standard(z),
            "f": rng.permutation(np.resize(list("aabc" if other else "abc"), n)),
            "c": rng.permutation(np.resize(["u", "v"], n)),
            "g": [f"g{k}" for k in g],
            "item": [f"i{k}" for k in rng.permutation(n) % min(n // 5, 40)],
            "room": rng.permutation(n) % 2,
            "day": day,
            "age": rng.integers(18, 70, n),
            "n": rng.integers(5, 20, n),
        }
        return pd.DataFrame(columns).assign(room=lambda own: own["room"].map({0: "r0", 1: "r1"}))

    def _effects(self, *names):
        codes = self.table.groupby(list(names)).ngroup().to_numpy()
        return _standard(self.rng.normal(size=codes.max() + 1))[codes], codes.max() + 1

    def _linear(self):
        own, noise, form = self.table, NOISE[self.family], self.form
        x, z, c = _standard(own["x"]), own["z"].to_numpy(), (own["c"] == "v").to_numpy() - 0.5
        f = own["f"].map({"a": -1.0, "b": 1.0, "c": 0.0}).to_numpy()
        slopes = self.rng.uniform(0.2, 0.5, 4) * self.rng.choice([-1, 1], 4)
        self.signal = slopes @ [x, z, f, c]
        eta = self.signal + self.grouped * self.rng.uniform(0.2, 0.7) * self._effects("g")[0]
        size = max(0.3, CLEAR / np.sqrt(self.rows))
        shapes = {
            "parabola": x**2,
            "wave": np.sin(3 * x),
            "hinge": np.maximum(x, 0),
            "plateau": np.tanh(3 * x),
            "bump": np.exp(-4 * x**2),
            "step": x > 0.3,
            "logarithm": np.log(x - x.min() + 0.2),
            "numbers": x * z,
            "number by factor": x * f,
            "factors": f * c,
        }
        if self.fault == "slight":
            eta = eta + 0.03 * (_standard(x**2) + x * c * 2 + self._effects("item")[0])
        elif form in shapes:
            basis = np.column_stack([np.ones(self.rows), x, z, f, c])
            eta = eta + size * _standard(
                shapes[form] - basis @ np.linalg.lstsq(basis, shapes[form])[0]
            )
        elif self.fault == "groups":
            names = {"crossed": ["item"], "slope alone": ["item"], "nested": ["g", "room"]}.get(
                form, ["g"]
            )
            effects, levels = self._effects(*names)
            needed = CLEAR**2 + CLEAR * np.sqrt(2 * levels)
            spare = 2 if form == "nested" else 1  # half of it goes to the groups' own effects
            times = {"slope": x, "slope alone": x, "factor slope": 2 * c}.get(form, 1)
            eta = eta + max(0.35, np.sqrt(spare * needed / self.rows)) * effects * times
        return CENTRE[self.family] + noise * eta

    def _errors(self):
        """With a variance near one, unless the fault is in them."""
        rng, n, form, x = self.rng, self.rows, self.form, _standard(self.table["x"])
        errors = rng.standard_t(5, n) if self.family == "student_t" else rng.normal(size=n)
        if self.fault == "serial":
            rho = min(0.9, max(0.45, CLEAR / np.sqrt(n)))
            filters = {
                "ar1": ([1], [1, -rho]),
                "negative": ([1], [1, rho]),
                "moving average": ([1, 0.9], [1]),
            }
            filters["ar2"] = [1], [1, -0.65 * rho, -0.35 * rho]
            return _standard(signal.lfilter(*filters[form], rng.normal(size=n + 50))[50:])
        return {
            "heavy": rng.standard_t(2.5, n),
            "laplace": rng.laplace(size=n),
            "contaminated": errors * np.where(rng.random(n) < 0.15, 4, 1),
            "skewed": rng.exponential(size=n) - 1,
            "left": 2 - rng.gamma(2, size=n),
        }.get(form, errors * self._scatter(x))

    def _scatter(self, x):
        shapes = {
            "number": x,
            "factor": self.table["c"] == "v",
            "mean": self.signal,
            "bowl": np.abs(x),
            "proportional": np.log(x - x.min() + 0.5),
        }
        if self.fault != "spread":
            return 1.0
        return np.exp(max(0.35, 0.8 * CLEAR / np.sqrt(self.rows)) * _standard(shapes[self.form]))

    def _outcomes(self, eta):
        rng, n, form, trials = self.rng, self.rows, self.form, self.table["n"].to_numpy()
        if form == "overdispersed":
            eta = eta + np.log(rng.gamma(1.5, 1 / 1.5, n))
        if form == "lognormal rates":
            eta = eta + rng.normal(0, 0.8, n)
        mean, chance = np.exp(eta), special.expit(eta)
        shape = 4 / self._scatter(_standard(self.table["x"])) ** 2
        y = {
            "normal": lambda: eta + self._errors(),
            "student_t": lambda: eta + self._errors(),
            "lognormal": lambda: np.exp(eta + self._errors() / 2),
            "gamma": lambda: rng.gamma(shape, mean / shape).clip(1e-12),
            "weibull": lambda: mean * rng.weibull(1.8, n),
            "beta": lambda: rng.beta(4 * shape * chance, 4 * shape * (1 - chance)).clip(
                1e-9, 1 - 1e-9
            ),
            "poisson": lambda: rng.poisson(mean),
            "negative_binomial": lambda: rng.negative_binomial(4, 4 / (4 + mean)),
            "bernoulli": lambda: rng.binomial(1, chance),
            "binomial": lambda: rng.binomial(trials, chance),
            "cumulative": lambda: np.searchsorted([-2, -0.5, 0.7, 2], eta + rng.logistic(size=n)),
        }[self.family]()
        if form == "multiplicative":
            return (
                np.exp(y * 0.7)
                if self.family == "normal"
                else np.exp(eta + rng.exponential(size=n))
            )
        if form == "ceiling":
            return np.minimum(y, np.quantile(y, 0.75))
        if form == "zeros":
            return y * (rng.random(n) > 0.3)
        return self._with_outliers(y) if self.fault == "outliers" else y

    def _with_outliers(self, y):
        count, x = int(np.clip(self.rows // 100, 2, 50)), self.table["x"]
        rows = self.rng.choice(self.rows, count, replace=False)
        signs = self.rng.choice([-1, 1], count) if self.form == "scattered" else np.ones(count)
        size = max(10, np.sqrt(self.rows / count))  # they double the variance
        if self.form == "leverage":
            self.table.loc[rows, "x"] = x.mean() + 5 * x.std()
        if self.family == "poisson":
            y[rows] += int(2 * size * np.sqrt(y.mean()))
        elif self.family == "lognormal":
            y[rows] *= np.exp(size * signs / 2)
        else:
            y[rows] += size * signs
        return y


def _standard(values):
    values = np.asarray(values, float)
    return (values - values.mean()) / values.std()


def judged(case, refit):
    """One line of the results."""
    line = {name: getattr(case, name) for name in ("fault", "form", "family", "rows", "grouped")}
    fit = cr.Model(case.formula, case.table, case.family).fit(seed=case.rng)
    start = time.process_time()
    table = cr.diagnose(fit, case.table)
    failed = table[table["verdict"] == "fail"]
    line |= {"seconds": time.process_time() - start, "failed": " ".join(failed.index)}
    if case.fault in ("none", "slight"):
        return line | {"alarm": len(failed) > 0, "finding": " ".join(failed["finding"][:1])}
    row = table.loc[case.fault]
    line |= {"found": row["verdict"] == "fail", "finding": row["finding"]}
    if line["found"]:
        line |= {
            "leads": failed.index[0] == case.fault,
            "mend": f"{row['formula']} {row['family']}",
        }
    if line["found"] and refit:
        mended = cr.Model(row["formula"], case.table, row["family"]).fit(draws=250, seed=case.rng)
        again = cr.diagnose(mended, case.table).loc[case.fault]
        line |= {"mended": again["verdict"] == "pass", "after": again["finding"]}
    return line


def results(options):
    for place, fault in enumerate(FAMILIES):
        for k in range(options.cases if fault in options.faults else 0):
            rng = np.random.default_rng([options.seed, place, k])
            # A shape takes more rows to be clear than a trend does.
            sizes = [n for n in options.rows if n >= 200 or fault != "distribution"] or options.rows
            rows = max(sizes) if fault == "slight" else sizes[k % len(sizes)]
            family = str(
                rng.choice([f for f in FAMILIES[fault] if f in options.families] or FAMILIES[fault])
            )
            case = Case(fault, family, rows, rng.random() < 0.5, rng.random() < 0.5, rng)
            yield {"case": k} | judged(case, rng.random() < options.refit)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--cases", type=int, default=100, help="for each kind of fault")
    add("--rows", type=int, nargs="+", default=[50, 200, 1000, 10_000, 100_000])
    add("--faults", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    add("--families", nargs="+", choices=EVERY, default=EVERY)
    add("--refit", type=float, default=1, help="the share of mended models that are fitted")
    add("--seed", type=int, default=1)
    add("--save", metavar="FILE", help="write every case as CSV")
    options = parser.parse_args()
    warnings.simplefilter("ignore", cr.ModelWarning)
    lines = []
    for line in results(options):
        lines.append(line)
        if options.save:
            pd.DataFrame(lines).to_csv(options.save, index=False)
    table = pd.DataFrame(lines)
    outcomes = table.filter(["alarm", "found", "leads", "mended"]).astype(float)
    shares = outcomes.groupby(table["fault"], sort=False).agg(
        lambda own: f"{own.sum():.0f}/{own.count()}"
    )
    print(shares.replace("0/0", "").to_string(), "\n\nCPU seconds of diagnose")
    print(table.groupby("rows")["seconds"].describe()[["count", "50%", "max"]].round(2).to_string())


if __name__ == "__main__":
    main()
