"""The command line: `python -m tinygrad_nn.playground`."""

import argparse
import sys

from tinygrad_nn.playground import launch


def main() -> None:
    parser = argparse.ArgumentParser("python -m tinygrad_nn.playground", description="Watch a network learn.")
    parser.add_argument("--port", type=int, default=8642, help="0 takes any free port (default: %(default)s)")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    arguments = parser.parse_args()
    try:
        launch(port=arguments.port, browser=not arguments.no_browser, block=True)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
