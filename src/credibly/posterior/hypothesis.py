"""Posterior probabilities of statements about the parameters."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from credibly.draws import mixing, tables
from credibly.errors import ModelError
from credibly.posterior.expressions import Reader
from credibly.posterior.summary import held_draws

COLUMNS = ["probability", "mcse", "odds", *tables.COLUMNS]


def hypothesis(
    idata: xr.DataTree,
    statements: str | Sequence[str] | Mapping[str, str],
    prob: float = tables.PROB,
) -> pd.DataFrame:
    """The posterior probability of each statement, such as `"a > b"`.

    Parameters
    ----------
    idata
        A fit, an average, or prior draws.
    statements
        Text, a list of such, or a dict from row labels to such. Parameters are spelt as in the
        summary, and joined by arithmetic, comparisons, `and`, `or`, `not` and functions such as
        `exp` and `inv_logit`. Text without a comparison is a derived quantity.
    prob
        The probability inside `lower` and `upper`.

    Returns
    -------
    DataFrame
        `probability`, its Monte Carlo error `mcse`, and the `odds` in favour. `mean sd lower
        upper median` describe a comparison's left side minus its right, or a derived quantity.

    Examples
    --------
    >>> cr.hypothesis(idata, ["mom_iq > 0.5", "abs(mom_age) < 1", "15 * mom_iq / sigma"])
    """
    tables.tails(prob)
    held, (chains, _) = held_draws(idata)
    labels, texts = tables.labelled_texts(statements)
    rows = [_row(Reader(text, held), chains, prob) for text in texts]
    return tables.Table(rows, pd.Index(labels, name="hypothesis"), COLUMNS)


def _row(reader: Reader, chains: int, prob: float) -> list[float]:
    drawn = reader.result()
    if drawn.dtype != bool:
        return [np.nan] * 3 + [*tables.moments(drawn, prob)[0]]
    for operator, gap in reader.comparisons:
        # A term that an average leaves out is exactly zero, so there equality has a probability.
        if operator in ("==", "!=") and gap.all() and np.ptp(gap) > 0:
            raise ModelError(
                f"No draw meets the equality in {reader.text!r:.200}, since a continuous parameter "
                "equals any one value with probability zero. Ask for a range such as "
                "'abs(x) < 0.1', or weigh a point null with cr.bayes_factor."
            )
    share = float(drawn.mean())
    effective = np.fmin(mixing.mixing(drawn[:, None].astype(float), chains)[0, 0], len(drawn))
    # Where every draw agrees, the error is still of the order of one draw.
    error = max(np.sqrt(share * (1 - share) / effective), 1 / len(drawn))
    sizes = np.full(len(tables.COLUMNS), np.nan)
    if len(reader.comparisons) == 1:
        sizes = tables.moments(np.broadcast_to(reader.comparisons[0][1], drawn.shape), prob)[0]
    return [share, error, share / (1 - share) if share < 1 else np.inf, *sizes]
