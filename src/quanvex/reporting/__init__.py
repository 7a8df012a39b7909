"""Rendering: typed results become pages, figures and tables."""
