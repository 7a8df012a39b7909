"""Recipes, the layers that they are made of, and the saved model."""
