"""Inferring a clean picture from a prior on its patches and a program that degraded it.

Pictures here are planes of (channels, frames, height, width).
"""

from pgm_vision.inference.restoration.components import Components
from pgm_vision.inference.restoration.evidence import Evidence
from pgm_vision.inference.restoration.neighbours import Neighbours
from pgm_vision.inference.restoration.solving import Pass, Round, completed, denoised, smoothed

__all__ = [
    "Components",
    "Evidence",
    "Neighbours",
    "Pass",
    "Round",
    "completed",
    "denoised",
    "smoothed",
]
