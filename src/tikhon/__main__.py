"""``python -m tikhon``."""

from tikhon.cli import main

if __name__ == "__main__":
    main()
