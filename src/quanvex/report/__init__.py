"""Finished results as pages, figures and tables."""
