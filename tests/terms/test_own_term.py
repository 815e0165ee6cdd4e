"""A term that is declared here, and nowhere else, does all that a built-in one does."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import credibly as cr
from credibly.formula.expressions import Expression
from credibly.priors import POSITIVE
from credibly.terms import Block, Groups, Parameter, Term
from credibly.terms.term import weak_prior


class Doses(NamedTuple):
    x: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Saturating(Term, function="saturating", arguments="x"):
    """top * x / (half + x), which no matrix of columns can give."""

    x: Expression
    middle: float

    @classmethod
    def state(cls, call, scope):
        x = call.args["x"]
        middle = scope.memory.recall(call.source, lambda: float(np.median(scope.column(x))))
        return {"x": x, "middle": middle}

    def read(self, scope):
        return Doses(scope.column(self.x))

    @cached_property
    def parameters(self):
        return Parameter(f"top({self.x.name})"), Parameter(f"half({self.x.name})", bounds=POSITIVE)

    def defaults(self, arrays, typical):
        return weak_prior(typical.reach), f"lognormal({np.log(self.middle):.3f}, 1)"

    def value(self, values, arrays):
        top, half = (values[parameter.name][..., None] for parameter in self.parameters)
        return top * arrays.x / (half + arrays.x)


X = np.geomspace(0.05, 20, 40)
DATA = pd.DataFrame({"x": X, "y": 3 * X / (1 + X) + np.random.default_rng(0).normal(0, 0.5, 40)})
PRIORS = {"top(x)": "normal(2, 2)", "half(x)": "gamma(2, 1)"}


@pytest.fixture(scope="module")
def model():
    return cr.Model("y | se(0.5) ~ 0 + saturating(x)", DATA, priors=PRIORS)


@pytest.fixture(scope="module")
def fit(model):
    return model.fit(seed=1)


@pytest.mark.parametrize("method", ["importance", pytest.param("pymc", marks=pytest.mark.long)])
def test_the_engines_that_need_only_its_value_fit_it(model, method):
    fit = model.fit(method, seed=1)
    top, half = np.meshgrid(np.linspace(2, 5, 200), np.linspace(0.1, 4, 200))
    rows = stats.norm.logpdf(DATA.y, top[..., None] * X / (half[..., None] + X), 0.5).sum(axis=2)
    mass = special.softmax(rows + stats.norm.logpdf(top, 2, 2) + stats.gamma.logpdf(half, 2))
    for name, grid in {"top(x)": top, "half(x)": half}.items():
        row = cr.summary(fit).loc[name]
        assert row["mean"] == pytest.approx(
            (mass * grid).sum(), abs=4 * row["sd"] / row["ess_bulk"] ** 0.5
        )


def test_the_other_engines_decline_it(model, fit):
    assert "does not know the term saturating(x)" in fit.attrs["reason"]
    with pytest.raises(cr.ModelError, match=r"These can: 'auto', 'importance', 'pymc'\.$"):
        model.fit("nuts")


def test_it_predicts_and_is_checked(fit):
    top, half = (fit.posterior[name].values.ravel() for name in PRIORS)
    curve = top[:, None] * X / (half[:, None] + X)
    at_two = (top * 2 / (half + 2)).mean()
    assert cr.predict(fit, {"x": [2]}, kind="mean")["mean"].item() == pytest.approx(at_two)
    assert cr.effects(fit, "x", at=[2])["mean"].item() == pytest.approx(at_two)
    ours = cr.log_likelihood(fit).log_likelihood["y"].values.reshape(-1, 40)
    np.testing.assert_allclose(ours, stats.norm.logpdf(DATA.y, curve, 0.5))
    assert 0 < cr.r2(fit)["mean"].item() < 1
    assert cr.loo(fit).elpd < ours.mean(axis=0).sum() + 1


def test_it_simulates(model):
    drawn = model.prior_predictive(draws=2000, seed=1)
    assert stats.kstest(drawn.prior["half(x)"].values[0], stats.gamma(2).cdf).pvalue > 1e-3
    top, half = (drawn.prior[name].values[0][:, None] for name in PRIORS)
    errors = drawn.prior_predictive["y"].values[0] - top * X / (half + X)
    assert errors.std() == pytest.approx(0.5, rel=4 / np.sqrt(2 * errors.size))


def test_it_prints_with_its_defaults_in_any_formula():
    model = cr.Model(["y ~ saturating(x)", "sigma ~ saturating(x)"], DATA)
    assert "Intercept + saturating(x)" in repr(model)
    assert str(model.priors["sigma_half(x)"]) == f"lognormal({np.log(np.median(X)):.3f}, 1)"
    assert isinstance(model.to_pymc(), pm.Model)
    assert {"top(x)", "sigma_top(x)"} <= set(model.prior_predictive(10, seed=1).prior)


def test_it_saves(fit, tmp_path):
    cr.save(fit, tmp_path / "fit.nc")
    before, after = (
        cr.predict(own, DATA[:3], seed=1) for own in (fit, cr.load(tmp_path / "fit.nc"))
    )
    pd.testing.assert_frame_equal(before, after)


def test_it_has_no_bic(model):
    with pytest.raises(cr.ModelError, match=r"no BIC or AIC, with saturating\(x\)"):
        cr.averaging.bic(model)


@dataclass(frozen=True, eq=False, kw_only=True)
class Waves(Block, function="waves"):
    """Three sine waves whose heights share an sd."""

    x: Expression
    parameters = Parameter("size", bounds=POSITIVE), Parameter("heights", (*"123",), sd="size")

    @classmethod
    def state(cls, call, scope):
        return {"x": call.args["x"]}

    def read(self, scope):
        return Groups.single(np.sin(np.outer(scope.column(self.x), [1, 2, 3])))

    def defaults(self, arrays, typical):
        return ("exponential(1)",)


@pytest.mark.parametrize("method", ["collapsed", "importance"])
def test_a_block_is_served_by_the_fast_engines(method):
    fit = cr.Model("y | se(2) ~ 0 + waves(x)", DATA).fit(method, seed=1)
    Z, sizes = np.sin(np.outer(X, [1, 2, 3])), np.linspace(0.005, 9.995, 1000)
    heights = [
        stats.multivariate_normal.logpdf(DATA.y, cov=4 * np.eye(40) + size**2 * Z @ Z.T) - size
        for size in sizes
    ]
    assert fit.attrs["log_evidence"] == pytest.approx(special.logsumexp(heights, b=0.01), abs=0.03)
    drawn = fit.posterior["heights"].values.reshape(-1, 3)
    np.testing.assert_allclose(cr.predict(fit, kind="mean")["mean"], Z @ drawn.mean(axis=0))
