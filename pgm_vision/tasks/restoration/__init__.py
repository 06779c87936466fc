"""Denoising, inpainting and enlarging: one patch prior, and a degradation for each."""

from pgm_vision.tasks.restoration.denoising import denoise, estimate_noise
from pgm_vision.tasks.restoration.general import restore
from pgm_vision.tasks.restoration.inpainting import inpaint
from pgm_vision.tasks.restoration.priors import EPITOME, MIXTURE, VIDEO_EPITOME, Prior
from pgm_vision.tasks.restoration.upscaling import upscale

__all__ = [
    "EPITOME",
    "MIXTURE",
    "VIDEO_EPITOME",
    "Prior",
    "denoise",
    "estimate_noise",
    "inpaint",
    "restore",
    "upscale",
]
