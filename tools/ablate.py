#!/usr/bin/env python3
"""What each part of a PatchNet run adds: EER and d′ over all pairs of each set of shards."""

import argparse
import copy

from palm_lightning.data.shards import Shards
from palm_lightning.evaluation.bench import Bench
from palm_lightning.evaluation.metrics.comparison import rates_of
from palm_lightning.evaluation.reports.wording import percent, text_table
from palm_lightning.matchers.codes import Bocv
from palm_lightning.matchers.named import trained_matcher
from palm_lightning.matchers.network import NetworkMatcher
from palm_lightning.matchers.patches import PatchMatcher

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("shards", nargs="+")
    options = parser.parse_args()
    whole = trained_matcher(options.run)
    assert isinstance(whole, NetworkMatcher)
    learned, untrained = whole.backbone, copy.deepcopy(whole.backbone)
    untrained.get_parameter("codes.change").data.zero_()
    variants = {
        "BOCV": Bocv(),
        "soft codes, in a pyramid of shifts": PatchMatcher(untrained, zoom=1, embedding_weight=0),
        "+ learned filters": PatchMatcher(learned, zoom=1, embedding_weight=0),
        "+ three scales": PatchMatcher(learned, embedding_weight=0),
        "+ the embedding": whole,
        "the embedding alone": PatchMatcher(learned, zoom=1, embedding_weight=1),
    }
    rows = [["", *options.shards]]
    for name, matcher in variants.items():
        benches = (Bench(Shards(folder), part="all") for folder in options.shards)
        results = (rates_of(b.compare(matcher, b.encode(matcher, "all"), "all", b.trials("all")[0])) for b in benches)
        rows.append([name, *(f"{percent(rates['eer'])} / {rates['d_prime']:.2f}" for rates in results)])
    print(text_table(rows))
