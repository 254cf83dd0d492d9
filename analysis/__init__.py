"""Accuracy, the report page and design exploration."""
