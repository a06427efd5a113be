"""Metrics and plots of a bundle on labelled conversations."""
