"""The parts of reports. Each function returns a section, or None when the results hold nothing for it."""
