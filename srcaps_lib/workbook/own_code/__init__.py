"""Code as a study meets it, whoever wrote it: loading it, noticing edits to it, and pointing at its faults."""
