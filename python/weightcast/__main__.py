"""The `weightcast` command: this process becomes the program that the package carries."""

import os
import sys
from typing import NoReturn

from weightcast._options import PROGRAM


def main() -> NoReturn:
    os.execv(PROGRAM, ["weightcast", *sys.argv[1:]])


if __name__ == "__main__":
    main()
