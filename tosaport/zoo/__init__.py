"""Regression runs over many models: manifests, isolated checks, baselines and reports."""
