"""Datasets from files: tables, detection files and the published archives."""
