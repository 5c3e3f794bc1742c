"""Errors, atomic files, paths, hardware and progress."""
