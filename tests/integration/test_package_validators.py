"""Each vendor's validator accepts the stored package. tests/integration/terminal installs them."""

from support.packages import REPOSITORY


def test_claude_code_accepts_the_plugin_and_its_marketplace(lab):
    for folder in (REPOSITORY, REPOSITORY / "packages/claude-code"):
        assert "Validation passed" in lab.run("claude", "plugin", "validate", "--strict", folder).stdout


def test_gemini_accepts_the_extension(lab):
    done = lab.run("gemini", "extensions", "validate", REPOSITORY / "packages/gemini")
    assert "successfully validated" in done.stdout + done.stderr
