"""What is wrong with a model, and what to fit instead."""

from credibly.diagnosis.table import diagnose, examine

__all__ = ["diagnose", "examine"]
