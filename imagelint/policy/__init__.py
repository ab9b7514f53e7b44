"""Loads and validates what is known about particular software."""
