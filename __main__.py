"""`python -m opweave` is the `opweave` command."""

from .cli.app import main

if __name__ == "__main__":
    main()
