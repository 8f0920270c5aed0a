"""The `opweave` command: argument parsing and printing over `opweave.workbench`."""
