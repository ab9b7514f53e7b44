"""Fails a pipeline on what a change broke, and on nothing that was broken before."""
