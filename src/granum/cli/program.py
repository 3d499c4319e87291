"""The list of commands, and how any of them ends."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from granum import __version__
from granum.cli.cluster import cluster
from granum.cli.drift import drift
from granum.cli.evaluate import evaluate
from granum.cli.fit import fit
from granum.cli.inspect import inspect
from granum.cli.label import label
from granum.cli.predict import predict
from granum.cli.reduce import reduce
from granum.cli.rl import rl
from granum.cli.split import split
from granum.cli.terminal import complain
from granum.runtime.errors import GranumError, GranumWarning

# A command's module imports the library only when the command runs, so that --help answers at once.
COMMANDS = (fit, predict, inspect, evaluate, split, drift, label, cluster, reduce, rl)

_MISTAKE, _BAD_USAGE, _INTERRUPTED, _BROKEN_PIPE = 1, 2, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    app = App(
        name="granum",
        help="Classical machine learning for tables as they are.",
        version=__version__,
        help_format="plaintext",
        default_parameter=Parameter(negative=(), allow_leading_hyphen=False),
        suppress_keyboard_interrupt=False,
        result_action="return_none",
    )
    for command in COMMANDS:
        app.command(command)
    if arguments is None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwinds, and so removes a half-written file
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", GranumWarning)
            warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
            app(arguments, exit_on_error=False, print_error=False)
            sys.stdout.flush()
    except CycloptsError as error:
        error.verbose = False
        complain("error", f"{error} See --help.")
        return _BAD_USAGE
    except KeyboardInterrupt:
        complain("stopped", "Nothing was written.")
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would fail aloud
        return _BROKEN_PIPE
    except (GranumError, OSError, MemoryError) as error:
        complain("error", str(error) or "There is not enough memory.")
        return _MISTAKE
    return 0
