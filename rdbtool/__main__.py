"""Starts rdbtool."""

from rdbtool.cli.framework.start import start


def main() -> None:
    start("rdbtool")


if __name__ == "__main__":
    main()
