"""Prepared sets: WebDataset tars with an index, and how they are made from a data set."""

from palm_lightning.data.shards.reading import Shards

__all__ = ["Shards"]
