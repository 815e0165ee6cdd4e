"""A checked polynomial in place of a log likelihood that is too costly to sample directly."""
