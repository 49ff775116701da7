"""The entry point of ``python -m sknl``."""

import sys

from sknl._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
