"""Real agent CLIs for tests, cut off from the network and talking to a scripted model."""

from .lab import Lab
from .model import Mcp, Model, Request, Say, Shell, Stall, Tool
from .runtimes import RUNTIMES, ClaudeCode, Codex, Copilot, Droid, Gemini, Kilo, Kimi, OpenCode, Pi, Qwen

__all__ = [
    "RUNTIMES",
    "ClaudeCode",
    "Codex",
    "Copilot",
    "Droid",
    "Gemini",
    "Kilo",
    "Kimi",
    "Lab",
    "Mcp",
    "Model",
    "OpenCode",
    "Pi",
    "Qwen",
    "Request",
    "Say",
    "Shell",
    "Stall",
    "Tool",
]
