"""Write the public API to tests/public_api.txt and docs/api.md.

Usage: python scripts/record_api.py

It refuses a change that breaks a release's API, unless CHANGELOG.md gives the upgrade step.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.public_api import promises, reference


def main() -> None:
    current = promises.current()
    if problems := promises.unannounced(current):
        sys.exit(promises.BROKEN.format("\n".join(problems)))
    promises.LISTING.write_text(promises.as_text(current), "utf-8")
    reference.PAGE.write_text(reference.page(), "utf-8")


if __name__ == "__main__":
    main()
