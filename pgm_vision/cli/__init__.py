"""The `pgm-vision` command. It imports JAX only once there is something to fit."""

import gc
import sys
import warnings

import typer

from pgm_vision.cli.alignment import align
from pgm_vision.cli.demo import demo
from pgm_vision.cli.epitomes import epitome
from pgm_vision.cli.layering import layers, remove, stabilize
from pgm_vision.cli.restoration import denoise, inpaint, upscale
from pgm_vision.cli.tracking import track

app = typer.Typer(
    help="Generative models of vision, fitted to your own pictures and videos.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo)
app.command()(layers)
app.command()(remove)
app.command()(stabilize)
app.command()(align)
app.command()(track)
app.command()(epitome)
app.command()(denoise)
app.command()(inpaint)
app.command()(upscale)


def main() -> None:
    """Run the command. Bad input ends it with one line, not a traceback."""
    # Importing JAX and tracing make many lasting objects, which the collector would keep visiting.
    gc.set_threshold(100_000)
    warnings.formatwarning = lambda message, *_, **__: f"pgm-vision: {message}\n"
    try:
        app()
    except (OSError, ValueError) as error:
        sys.exit(f"pgm-vision: {error}")
    finally:
        gc.freeze()
