"""A study's tasks, their execution, and the run folder that keeps their results."""
