"""What every command shares: flag parsing, logging, and errors without tracebacks."""

import io
import logging
import os
import sys
from collections.abc import Callable, Sequence

from absl import flags

from semiring.files import InputError


def run(
    command: Callable[[], None],
    flag_values: flags.FlagValues,
    description: str | None,
    argv: Sequence[str] | None = None,
) -> None:
    """Parses `argv` (default: the command line) into `flag_values`, then calls `command`."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if {"-h", "--help"} & set(arguments):
        print(f"{description}\nFlags:")
        print(flag_values.get_help().partition(":\n")[2])
        return
    _log_to_standard_error()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Like the input, whatever the locale.
    try:
        flag_values.unparse_flags()
        stray = flag_values(["lbow", *arguments])[1:]
        if stray:
            raise flags.Error(f"unexpected argument {stray[0]!r}: write flags as --name=value")
        command()
        sys.stdout.flush()
    except flags.Error as error:
        sys.exit(f"error: {error}\nSee --help for the flags.")
    except InputError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:
        # Python flushes standard output again on exit, which would raise once more.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        sys.exit(
            f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}"
        )
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)


def _log_to_standard_error() -> None:
    for package in ("experiments", "lbow_jax", "semiring", "__main__"):
        logger = logging.getLogger(package)
        logger.handlers = [logging.StreamHandler()]
        logger.setLevel(logging.INFO)
        logger.propagate = False
