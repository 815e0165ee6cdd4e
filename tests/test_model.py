import ast
import dataclasses
import pickle
import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, strategies as st

import credibly as cr
from credibly.model import escape

SLEEP = cr.datasets.load("sleepstudy")


def test_a_fit_is_plain_inference_data_with_the_documented_names():
    data = SLEEP.assign(half=np.where(SLEEP.Days < 5, "early", "late"))
    idata = cr.Model("Reaction ~ Days + half + (Days | Subject)", data).fit(seed=1)
    assert type(idata) is xr.DataTree
    assert list(idata.posterior.data_vars) == [
        *("Intercept", "Days", "half", "sd(1|Subject)", "sd(Days|Subject)"),
        *("cor(1,Days|Subject)", "sigma", "r(1|Subject)", "r(Days|Subject)"),
    ]
    assert {"half[late]", "r(1|Subject)[308]"} <= set(az.summary(idata).index)
    assert not az.diagnose(idata, show_diagnostics=False)


def test_a_model_shows_its_equations_priors_codings_and_rows():
    data = SLEEP.assign(f=np.resize(["<b>x</b>", "$5 to $10"], 180))
    data.loc[0, "Days"] = np.nan
    with pytest.warns(cr.ModelWarning, match="Days"):
        model = cr.Model(
            "Reaction ~ Days + f + (1 | Subject)", data, "lognormal", {"sigma": "normal(0, 1)"}
        )
    text = " ".join(repr(model).split())
    for part in [
        "Reaction ~ lognormal(mu, sigma)",
        "mu = Intercept + β[Days]·Days + β[f]·f + r(1|Subject)",
        "r(1|Subject) ~ normal(0, sd(1|Subject))",
        "default; at the predictors' means",
        "sigma ~ normal(0, 1) above 0",
        "$5 to $10",
        "179 rows, after dropping 1",
        "18 levels of Subject",
    ]:
        assert part in text
    assert "<b>x" not in model._repr_html_()
    assert "&lt;b&gt;x&lt;/b&gt;" in model._repr_html_()


def test_a_model_names_its_predictors_groups_and_slopes():
    data = SLEEP.assign(f=np.resize(list("abc"), 180))
    model = cr.Model(["Reaction ~ log1p(Days) + f + (1 | Subject/f)", "sigma ~ Days"], data)
    assert model.predictors == ("Days", "f")
    assert model.groups == ("Subject", "f")
    assert model.slopes == ("log1p(Days)", "f[b]", "f[c]")


def test_a_model_is_immutable_and_keeps_its_own_rows():
    data = SLEEP.copy()
    model = cr.Model("Reaction ~ Days", data)
    before = model.fit(seed=1)
    data["Reaction"] *= 2
    shown = model.data
    shown["Days"] = 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.spec = None
    with pytest.raises(TypeError):
        model.priors["Days"] = "flat"
    xr.testing.assert_identical(model.fit(seed=1), before)


def test_a_pickled_model_fits_the_same_in_a_new_process(tmp_path):
    model = cr.Model(
        "Reaction ~ scale(Days) + (1 | Subject)", SLEEP, cr.families.normal(link="log")
    )
    expected = model.prior_predictive(seed=1).prior_predictive["Reaction"].median().item()
    (tmp_path / "model").write_bytes(pickle.dumps(model))
    script = (
        "import pickle; model = pickle.load(open('model', 'rb'));"
        "print(model.prior_predictive(seed=1).prior_predictive['Reaction'].median().item())"
    )
    assert float(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) == expected


def test_weights_count_rows_and_offsets_shift_the_outcome():
    priors = {"Intercept": "normal(0, 500)", "Days": "normal(0, 50)", "sigma": "normal(0, 99)"}
    data = SLEEP.assign(w=np.resize([0, 1, 2, 3], 180), shift=SLEEP.Days**2)
    weighted = cr.Model(
        "Reaction | weights(w) ~ Days + offset(shift)", data, priors=priors, center=False
    )
    copies = data.loc[data.index.repeat(data.w)]
    plain = cr.Model("I(Reaction - shift) ~ Days", copies, priors=priors, center=False)
    first, second = (cr.summary(model.fit(seed=1)) for model in (weighted, plain))
    assert ((first["mean"] - second["mean"]).abs() < 0.1 * second["sd"]).all()
    np.testing.assert_allclose(first["sd"], second["sd"], rtol=0.07)


@given(st.text(min_size=1, max_size=4), st.text("_%/:2F .a", min_size=1, max_size=4))
def test_escaping_keeps_names_apart(first, second):
    for a, b in [(first, second), (second, escape(second)), (first, escape(first))]:
        assert (escape(a) == escape(b)) == (a == b)
    assert "/" not in escape(first)


def test_awkward_column_names_fit_and_save_under_distinct_names(tmp_path):
    names = ["sigma", "Intercept", "chain", "%fat", "km/h", "q1", "row", "q_dim", "lp"]
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(80, len(names))), columns=names)
    data = data.assign(q=np.resize(["0", "1x"], 80), draw=np.resize(list("abcde"), 80))
    data["y"] = data[names] @ np.arange(len(names)) + rng.normal(0, 0.1, 80)
    formula = f"y ~ {' + '.join(f'`{name}`' for name in names)} + q + (1 | draw)"
    model = cr.Model(formula, data)
    cr.save(model.fit(seed=1), tmp_path / "fit.nc")
    table = cr.summary(cr.load(tmp_path / "fit.nc"))
    assert table.index.is_unique
    assert {"%fat", "km/h", "chain", "`sigma`", "sigma"} <= set(table.index)
    np.testing.assert_allclose(table["mean"][1:10], np.arange(len(names)), atol=0.06)
    assert len(model.to_pymc().free_RVs) == len(table) + 1


LAYERS = [
    ["__version__", "errors"],
    ["resources", "kernels", "datasets", "machine_code"],
    ["formula", "draws"],
    ["data", "priors"],
    ["terms"],
    ["design"],
    ["families"],
    ["model"],
    ["inference"],
    ["engines"],
    ["regression"],
    ["posterior"],
    ["averaging"],
    ["checks"],
    ["diagnosis"],
    ["plots"],
    ["paper"],
    ["reporting"],
    ["cli"],
]


def test_imports_run_one_way():
    level = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    root = Path(cr.__file__).parent
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if own in ("__init__", "__main__") or not isinstance(node, ast.ImportFrom):
                continue
            package, *rest = (node.module or "").split(".")
            for used in (
                rest[:1] or [alias.name for alias in node.names] if package == "credibly" else []
            ):
                assert level[used] <= level[own], f"{path.name} imports {used}"


def test_a_first_fit_imports_no_compiler_sampler_or_plotting_library():
    script = (
        "import sys, credibly as cr;"
        "cr.Model('switch ~ dist', cr.datasets.load('wells'), 'bernoulli').fit();"
        "print(*{'numba', 'nutpie', 'matplotlib', 'arviz', 'arviz_stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
