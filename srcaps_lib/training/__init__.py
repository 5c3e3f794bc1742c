"""One step-based training loop, on one device or several."""
