"""The marginal likelihood: the integral of prior times likelihood."""

import numpy as np

from credibly.design import Rows
from credibly.engines import choice
from credibly.engines.contract import Request
from credibly.inference.importance.bridge import Evidence
from credibly.model import Spec
from credibly.resources import Seed, generator, one_blas_thread


def evidence(spec: Spec, rows: Rows, seed: Seed = None, size: int = 4000) -> Evidence:
    """By the importance weights' mean where they pass their check, and else by bridge sampling.

    The density is of the formula's left side as written. A flat prior counts as a density of one,
    which only cancels between models that share it.
    """
    request = Request(size // 4, 4, generator(seed), evidence=True, effects=False)
    with np.errstate(all="ignore"), one_blas_thread():
        attrs = choice.automatic(choice.prepared(spec, rows), request).attrs
    return Evidence(float(attrs["log_evidence"]), float(attrs["log_evidence_error"]))
