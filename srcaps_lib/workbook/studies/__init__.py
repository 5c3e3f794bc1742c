"""Arms times seeds, and what they show."""
