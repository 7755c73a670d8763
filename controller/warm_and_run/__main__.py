"""The `warm-and-run` command."""

import gc
import sys


def main() -> None:
    # Collecting while modules load costs a fifth of our start-up, and finds nothing.
    gc.disable()
    from warm_and_run.cli import host

    host.take_over()
    from warm_and_run.cli.app import dispatch

    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    host.leave(dispatch(sys.argv[1:]))


if __name__ == "__main__":
    main()
