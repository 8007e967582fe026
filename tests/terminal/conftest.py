from agents.fixtures import lab  # noqa: F401
