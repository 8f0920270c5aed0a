"""The device protocol, and the devices that are built on it."""
