"""Sharing between the images of a series: neighbours in time or depth, and channels."""
