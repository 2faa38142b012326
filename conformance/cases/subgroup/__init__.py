"""Subgroup tasks at any width, with sizes that do not divide by it, and regrouping by state."""
