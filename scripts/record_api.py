"""Add what is new in the public API to tests/public_api.txt, and rewrite docs/api.md.

Usage: python scripts/record_api.py
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.public_api import promises, reference


def main() -> None:
    current = promises.current()
    if problems := promises.broken(promises.recorded(), current):
        sys.exit(promises.BROKEN.format("\n".join(problems)))
    promises.LISTING.write_text(promises.as_text(current), "utf-8")
    reference.PAGE.write_text(reference.page(), "utf-8")


if __name__ == "__main__":
    main()
