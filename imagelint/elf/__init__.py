"""Turns bytes into ELF facts, from program headers and dynamic tags alone."""
