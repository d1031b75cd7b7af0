"""Every case, written again in ways that change nothing, has the same findings and kinds of fix."""

from __future__ import annotations

from collections import Counter

import pytest
from rules.harness import respell, tool
from rules.harness.cases import all_cases

THEMES = sorted({case.theme for case in all_cases()})


def summary(files, names=None):
    found = ((finding, tool.name_of(finding.path)) for finding in tool.check(files))
    return Counter(
        (finding.rule, (names or {}).get(path, path), finding.fix and finding.fix.safety)
        for finding, path in found
        if not path.startswith("aside/")
    )


@pytest.mark.parametrize("theme", THEMES)
def test_respelling_changes_no_result(theme, tmp_path):
    cases = {case.name: case.typed() for case in all_cases() if case.theme == theme}
    short_lines, differences = respell.short_lines(cases, tmp_path), []
    for name, files in cases.items():
        typed, (renamed, old_names) = summary(files), respell.renamed_scripts(files)
        results = {way: summary(respell.rewritten(files, rewrite)) for way, rewrite in respell.REWRITES.items()}
        results["short lines"] = summary(short_lines[name])
        results["bystander"] = summary(files | {"aside/unrelated.py": respell.BYSTANDER})
        results["renamed scripts"] = summary(renamed, old_names)
        differences += [(name, way, typed - found, found - typed) for way, found in results.items() if found != typed]
    assert differences == []
