"""Runs an agent's tasks with nobody watching. docs/worker.md describes it.

`loop` claims a task, and `executor` holds the claim while an `attempt` is made. In that, `runner` runs the runtime,
over ACP (`conversation`) or `headless`. `results` then reports how it ended.
"""
