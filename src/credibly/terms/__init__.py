"""The terms of a formula. Each module here that defines a `Term` is found without being listed."""

import importlib
import pkgutil

from credibly.terms.block import Block, Field, Groups, Operator
from credibly.terms.fixed import Fixed
from credibly.terms.group import GroupTerm
from credibly.terms.term import TERMS, Parameter, Term, Typical

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = [
    "TERMS",
    "Block",
    "Field",
    "Fixed",
    "GroupTerm",
    "Groups",
    "Operator",
    "Parameter",
    "Term",
    "Typical",
]
