from rdbtool.cli.framework.start import start


def main() -> None:
    start("aoftool")


if __name__ == "__main__":
    main()
