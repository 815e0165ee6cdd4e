"""Any family with one grouping factor, or nested ones: given the top level, groups are apart."""
