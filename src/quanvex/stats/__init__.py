"""Metrics, intervals and tests on plain arrays. What is undefined is NaN in an array and None in a result."""
