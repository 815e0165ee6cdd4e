"""Fit many real tables in several ways that should agree, and list those that do not."""
