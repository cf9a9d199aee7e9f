import re

import pytest
from support.repos import ROOT

from trainstack.cli.advice import STEPS
from trainstack.cli.hydra import OVERRIDES
from trainstack.config.keys import known_keys
from trainstack.hardware.schema import IGNORED, SYNONYMS, ProfileFile
from trainstack.runner.script import VARIABLES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("config.md", [key for key in known_keys() if not key.startswith(("runs.", "defaults.", "sweep."))]),
        ("profiles.md", [*ProfileFile.model_fields, *SYNONYMS, *IGNORED]),
        ("runs.md", VARIABLES),
        ("troubleshooting.md", STEPS),
        ("commands.md", [name for names in OVERRIDES.values() for name in names]),
    ],
)
def test_the_reference_is_complete(page, names):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in names if not re.search(f"`{re.escape(name)}[`.]", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
