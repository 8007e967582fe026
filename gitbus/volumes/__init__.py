"""Retention: rolling to a new volume, and dropping the oldest from the remote and from every machine."""
