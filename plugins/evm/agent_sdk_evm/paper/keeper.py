"""Runs a command until standard input closes, as it does however the parent dies."""

import os
import signal
import subprocess
import sys


def main() -> None:
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
    # Only the command now holds the output, so the parent sees at once if it exits.
    os.close(1)
    os.close(2)
    sys.stdin.buffer.read()
    child.kill()
    if sys.platform != "win32":
        # npm's anvil is a script that starts the real one. We lead their process group.
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
