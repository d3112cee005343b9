"""Fluorescence lifetimes, from an image with arrival-time bins."""
