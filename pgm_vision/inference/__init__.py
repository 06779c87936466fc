"""Engines, the fit loop and the comparison. Nothing here knows any model."""
