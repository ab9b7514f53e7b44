"""Readers for the databases of package managers. A damaged record is left out, never an error."""
