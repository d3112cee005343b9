"""``codedlight lifetimes``"""

from codedlight.cli.terminal import OutResult, Overwrite, ResultArgument


def command(result: ResultArgument, out: OutResult, overwrite: Overwrite = False) -> None:
    """Write each pixel's lifetime in nanoseconds, from an image with arrival-time bins."""
    from codedlight.cli.deriving import write_derived

    write_derived(result, lambda image: image.lifetimes(), out, overwrite)
