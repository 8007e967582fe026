"""Talking to the committer. While one is running, nothing here imports pygit2, cryptography or yaml."""
