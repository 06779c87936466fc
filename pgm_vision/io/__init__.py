"""Pictures, videos, masks and tables on disk. Decoders load on first use."""

from pgm_vision.io.atomic import write_atomically
from pgm_vision.io.footage import Footage, read_examples, read_footage, read_missing
from pgm_vision.io.masks import PALETTE, read_mask, write_mask
from pgm_vision.io.numbered import NumberedFolder
from pgm_vision.io.pictures import SUFFIXES as PICTURE_SUFFIXES
from pgm_vision.io.pictures import (
    Pictures,
    read_folder,
    read_picture,
    write_flow,
    write_folder,
    write_picture,
)
from pgm_vision.io.tables import write_table
from pgm_vision.io.video import VIDEO_SUFFIXES, Video, VideoWriter, read_video

__all__ = [
    "PALETTE",
    "PICTURE_SUFFIXES",
    "VIDEO_SUFFIXES",
    "Footage",
    "NumberedFolder",
    "Pictures",
    "Video",
    "VideoWriter",
    "read_examples",
    "read_folder",
    "read_footage",
    "read_mask",
    "read_missing",
    "read_picture",
    "read_video",
    "write_atomically",
    "write_flow",
    "write_folder",
    "write_mask",
    "write_picture",
    "write_table",
]
