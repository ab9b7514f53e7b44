"""Turns results into text and files."""
