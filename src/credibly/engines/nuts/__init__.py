"""The NUTS engine: nutpie, in coordinates where the posterior is near standard normal.

It hands nutpie our own C functions, through interfaces that nutpie and PyTensor keep private. If
one of those has moved, this engine declines.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from credibly.engines import chains
from credibly.engines.chains import Chains, Settings
from credibly.engines.contract import Request, Result
from credibly.errors import CheckFailed, ModelError
from credibly.inference.approximation import Approximation
from credibly.inference.latent.laplace import Mode
from credibly.inference.problem import Problem
from credibly.terms import Field

OPTIONS = chains.OPTIONS
KNOWS = (Field,)
TUNE = 200  # enough, since the coordinates are already whitened
FEW, MANY = 40, 1000  # group effects. A few leave their sds with long tails
FEW_LEVELS = 10  # which do that to one factor's sd, however many effects the others have


def objection(problem: Problem, automatic: bool = False) -> str | None:
    dense = [block for block, _, _ in problem.spec.parameters.blocks if block.covariance == "dense"]
    return f"it does not know the term {dense[0].source}" if dense else None


def sample(problem: Problem, request: Request) -> Result:
    problem = problem.with_sparse_fields()
    settings = Settings(TUNE, usual_acceptance(problem)).as_requested(request)
    return chains.from_modes(problem, partial(Transported, problem), request, settings)


def usual_acceptance(problem: Problem) -> float:
    if any(linear.shrinkage for linear in problem.spec.parameters.linears):
        return 0.97
    if problem.effects > MANY:
        return 0.7  # in very many dimensions the best rate falls towards 0.65 (Beskos et al. 2013)
    if 0 < problem.effects <= FEW:
        return 0.95
    levels = [placed.block.shape[0] for placed in problem.spec.parameters.blocks]
    return 0.9 if any(1 < count <= FEW_LEVELS for count in levels) else 0.8


@contextmanager
def private_interfaces() -> Iterator[None]:
    try:
        yield
    except (CheckFailed, ModelError, MemoryError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition('\n')[0]}"
        raise CheckFailed(
            f"its compiled code does not work with the installed libraries ({cause})"
        ) from error


class Transported:
    """A `chains.Target` in the coordinates of one mode's `Transport`."""

    @private_interfaces()
    def __init__(self, problem: Problem, mode: Mode) -> None:
        from credibly.engines.nuts.transport import Transport  # Numba is slow to import

        self.parameters, self.mode = problem.spec.parameters, mode
        self.transport = Transport(problem, mode)

    @cached_property
    def model(self) -> Any:
        """The record that `nutpie.compile_pymc_model` would return, around our own C functions."""
        from nutpie.compile_pymc import CompiledPyMCModel

        from credibly.engines.nuts import gradient

        transport, size = self.transport, self.transport.size
        addresses, arrays = gradient.model_addresses(transport.coordinates, transport.table())
        return CompiledPyMCModel(
            dims={},
            compiled_logp_func=gradient.log_posterior,
            compiled_expand_func=gradient.keep,
            initial_point_func=lambda seed: _start(size, np.random.default_rng(seed)),
            shared_data={str(k): array for k, array in enumerate(arrays)},  # to keep them alive
            shared_var_keys={},
            user_data=addresses,
            n_expanded=size,
            shape_info=(["w"], [slice(0, size)], [(size,)]),
            logp_func=None,
            expand_func=None,
            _n_dim=size,
            _shapes={"w": (size,)},
            _coords={},
        )

    @private_interfaces()
    def chains(self, request: Request, settings: Settings) -> Chains:
        import pyarrow as pa

        trace = chains.run_nutpie(self.model, request, settings, return_raw_trace=True)
        length = request.draws * settings.thin
        draws, stats = (
            [pa.record_batch(chain)[-length:] for chain in part] for part in trace.get_arrow_trace()
        )

        def read(name: str) -> np.ndarray:
            return np.concatenate([chain[name].to_numpy(zero_copy_only=False) for chain in stats])

        each = (chain["w"].flatten().to_numpy().reshape(length, -1) for chain in draws)
        w = np.concatenate([chain[:: settings.thin] for chain in each])
        values = self.parameters.report(self.transport.forward(w)[0])
        return Chains(w, values, chains.thinned_stats(read, settings.thin))

    def log_density(self, w: np.ndarray) -> np.ndarray:
        return self.transport.log_density(w)

    def position(self, w: np.ndarray) -> np.ndarray:
        return self.transport.position(w)

    def peak(self, w: np.ndarray) -> Approximation:
        return self.mode.top_level


def _start(size: int, rng: np.random.Generator) -> np.ndarray:
    """As spread out as the posterior. nutpie asks again if the density is zero there."""
    return rng.uniform(-1.7, 1.7, size) * rng.choice([1, 1, 1, 0.1])
