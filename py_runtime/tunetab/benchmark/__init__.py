"""Measures speed and memory on the device at hand."""
