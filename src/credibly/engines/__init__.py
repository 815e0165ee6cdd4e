"""Ways to draw from a model's posterior, and the rule that chooses among them."""

from typing import Any

from credibly.engines import choice, joint
from credibly.engines.choice import ENGINES
from credibly.engines.contract import Result
from credibly.model.joint.spec import Joint

__all__ = ["ENGINES", "Result", "sample"]


def sample(spec: Any, rows: Any, *request: Any, **keywords: Any) -> Result:
    """`choice.sample`, or `joint.sample` for a model with several outcomes, `mi` or `me`."""
    return (joint if isinstance(spec, Joint) else choice).sample(spec, rows, *request, **keywords)
