"""The one reading of a program that every engine works from.

`survey` finds the sites and plates and what depends on what. `read` then turns each site into a
factor, with the latents that an engine wants summed or integrated given axes of their own.
"""
