"""Runs an agent's tasks with nobody watching. docs/worker.md describes it."""
