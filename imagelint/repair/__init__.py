"""Plans edits, proves them by a second analysis, and delivers them."""
