"""Turns one layer into its entries, ELF facts and the few texts that matter."""
