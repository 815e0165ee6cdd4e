from . import averaging as averaging, datasets as datasets, families as families
from .averaging import average as average, best_model as best_model, top_models as top_models
from .checks.accuracy import score as score
from .checks.bayes_factor import bayes_factor as bayes_factor
from .checks.calibration import calibrate as calibrate
from .checks.comparison import compare as compare
from .checks.coverage import coverage as coverage
from .checks.forecasting import leave_future_out as leave_future_out
from .checks.joint_scores import kfold as kfold, loo as loo
from .checks.power import power as power
from .checks.ppc import ppc as ppc
from .checks.r2 import r2 as r2
from .checks.sensitivity import sensitivity as sensitivity, vary_priors as vary_priors
from .checks.sweep import sweep_prior as sweep_prior
from .checks.updating import updating as updating
from .data.files import read_table as read_table
from .diagnosis.table import diagnose as diagnose
from .errors import ModelError as ModelError, ModelWarning as ModelWarning
from .families import Family as Family
from .families.check import check_family as check_family
from .paper.methods import methods as methods
from .paper.table import table as table
from .plots.averaging import plot_inclusion as plot_inclusion, plot_models as plot_models
from .plots.calibration import plot_calibration as plot_calibration
from .plots.comparison import plot_bayes_factor as plot_bayes_factor, plot_compare as plot_compare
from .plots.coverage import plot_coverage as plot_coverage
from .plots.diagnosis import plot_diagnosis as plot_diagnosis
from .plots.effects import plot_effects as plot_effects
from .plots.forecast import plot_forecast as plot_forecast
from .plots.forest import plot_forest as plot_forest
from .plots.groups import plot_groups as plot_groups
from .plots.posterior import plot_posterior as plot_posterior, plot_prediction as plot_prediction
from .plots.power import plot_power as plot_power
from .plots.ppc import plot_ppc as plot_ppc
from .plots.sensitivity import plot_sensitivity as plot_sensitivity
from .plots.survival import plot_survival as plot_survival
from .plots.updating import plot_updating as plot_updating
from .posterior.coefficients import coefficients as coefficients
from .posterior.effects import (
    contrast as contrast,
    effects as effects,
    poststratify as poststratify,
)
from .posterior.future import forecast as forecast
from .posterior.hypothesis import hypothesis as hypothesis
from .posterior.pooling import pool as pool
from .posterior.prediction import (
    log_likelihood as log_likelihood,
    posterior_predictive as posterior_predictive,
    predict as predict,
)
from .posterior.slopes import slope as slope
from .posterior.storage import load as load, save as save
from .posterior.summary import summary as summary
from .posterior.survival import survival as survival
from .posterior.updating import update as update
from .regression import Model as Model
from .reporting import report as report

__version__: str
