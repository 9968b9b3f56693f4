"""The `gpuwasm` command."""

import os
import signal
import sys

from . import _native
from ._engine import PROGRAM


def main() -> None:
    # The command expects a process as Rust starts one: Ctrl-C ends it, and 0 to 2 are open.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    name = "gpuwasm" if sys.argv[0] in (__file__, "-c") else sys.argv[0]
    sys.exit(_native.command([name, *sys.argv[1:]], PROGRAM))


if __name__ == "__main__":
    main()
