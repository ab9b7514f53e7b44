"""Finds the Dockerfile instruction behind a finding."""
