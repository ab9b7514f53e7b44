"""Predicts what glibc or musl would map and bind, and why. Knows no library by name."""
