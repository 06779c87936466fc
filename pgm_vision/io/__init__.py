"""Pictures and tables on disk. Decoders load on first use."""

from pgm_vision.io.atomic import write_atomically
from pgm_vision.io.pictures import Pictures, read_folder, read_picture, write_folder, write_picture
from pgm_vision.io.tables import write_table

__all__ = [
    "Pictures",
    "read_folder",
    "read_picture",
    "write_atomically",
    "write_folder",
    "write_picture",
    "write_table",
]
