"""Assigning examples to the train, valid and test splits, without leaks between them."""

from capsnet.data.splits.policy import complete_splits

__all__ = ["complete_splits"]
