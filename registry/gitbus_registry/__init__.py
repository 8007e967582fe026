"""Who is on a bus, and who may change that."""
