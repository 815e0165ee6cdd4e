"""The maximum of the likelihood, for information criteria."""
