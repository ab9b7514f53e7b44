"""Reads a Dockerfile as far as blame needs it."""


class Dockerfile:
    pass
