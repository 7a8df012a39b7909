"""Quanvex."""
