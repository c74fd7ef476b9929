"""The manual's links lead somewhere, and it explains each message."""

import re
import unittest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("tests/*/README.md")]
# The other calls make the summary, the verdict's body and the test builds' aborts.
MESSAGE = re.compile(r'\bMESSAGE(?:_ONCE)?\(((?:\s*(?:"(?:[^"\\]|\\.)*"|CANNOT_SPILL))+)')


def anchors_of(page):
    text = re.sub(r"(?s)```.*?```", "", page.read_text())
    titles = re.findall(r"(?m)^#+ (.*)", text)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


class Manual(unittest.TestCase):
    def test_each_link_has_its_target(self):
        for page in PAGES:
            for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
                target = page.parent / path if path else page
                self.assertTrue(target.exists(), (page.name, path))
                if anchor:
                    self.assertIn(anchor, anchors_of(target), page.name)

    def test_each_of_the_librarys_messages_is_explained(self):
        table = (ROOT / "docs/troubleshooting.md").read_text().partition("## Messages")[2]
        phrases = re.findall(r"`(.*?)`", " ".join(re.findall(r"(?m)^\| (.*?) \|", table)))
        messages = [
            re.sub(r'"\s*"', "", found).replace("CANNOT_SPILL", "cannot spill")
            for path in ROOT.glob("src/**/*.c")
            if not path.is_relative_to(ROOT / "src/cli") and path.name != "lock.c"
            for found in MESSAGE.findall(path.read_text())
            if "broken invariant" not in found
        ]
        self.assertGreater(len(messages), 30)
        self.assertEqual([m for m in messages if not any(phrase in m for phrase in phrases)], [])
