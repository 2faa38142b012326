"""Tiles, on the matrix units if the device has any, and on ordinary lanes."""
