"""The stored plugin and extension are what the manifests give."""

import pytest

from gitbus.api.errors import Refused
from gitbus.install import manifest_of, packaging
from gitbus_registry import runtimes
from support.installing import write
from support.packages import REPOSITORY


def test_the_stored_packages_have_not_drifted():
    built = {}
    for name in runtimes.names():
        built |= packaging.build(runtimes.load(name), REPOSITORY)
    stored = {path for path in (REPOSITORY / packaging.FOLDER).glob("*/**/*") if path.is_file()} | set(built)
    assert built and {path: path.exists() and path.read_text() for path in stored} == built, "Run: make packages"


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("{hooks: ../hooks.json}", "'hooks' must be a path inside the package"),
        ("{files: {/etc/x.json: '{}'}}", "must be a relative path"),
        ("{notice: '{'}", "'notice' must be JSON"),
        ("{found_at: [.gemini/extensions]}", "'found_at' must be a list of paths that start with"),
        ("{enabled_by: [settings.json]}", "FILE#key"),
    ],
)
def test_a_mistake_in_the_section_names_its_field(scratch, section, cause):
    write(runtimes.user_directory() / "gemini.yaml", f"package: {section}\n")
    with pytest.raises(Refused, match=cause) as refusal:
        packaging.build(manifest_of("gemini"), scratch)
    assert refusal.value.code == "bad_manifest" and "gemini.yaml" in refusal.value.message
