"""Error rates, ranks and their intervals, exact over all pairs."""
