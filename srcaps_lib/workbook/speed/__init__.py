"""Faster ways to the small library's numbers. Each is used only after it has given the same ones."""
