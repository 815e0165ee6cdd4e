"""The terms of a formula."""
