"""The one process that writes to a bus. Every operation is written once, here, under `ops`."""
