"""Importance sampling and bridge sampling."""
