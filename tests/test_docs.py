"""The examples in the README and the manual run, and print what they show."""

import doctest
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


@pytest.mark.parametrize("name", [name for name in PAGES if b">>>" in PAGES[name].read_bytes()])
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = re.sub(r"(?m)^```.*", "", PAGES[name].read_text("utf-8"))
    examples = doctest.DocTestParser().get_doctest(text, {}, name, name, 0)
    report = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples)
    plt.close("all")
    assert report.attempted and not report.failed


@pytest.mark.parametrize("name", PAGES)
def test_link_targets_exist(name):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[name].read_text("utf-8")):
        target = PAGES[name].parent / (path or name)
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_api_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "generate_api.py"))["render_page"]()
    assert page == PAGES["api.md"].read_text("utf-8"), "run python docs/generate_api.py"


def test_the_study_follows_the_theory():
    lines = runpy.run_path(str(ROOT / "docs" / "study.py"))["study"](5).axes[-1].lines
    for measured, theory in (lines[:2], lines[2:]):
        assert measured.get_ydata() == pytest.approx(theory.get_ydata(), rel=0.25)


def test_ten_million_points(capsys):
    line = runpy.run_path(str(ROOT / "examples" / "ten_million.py"))["line"]
    assert line.slope == pytest.approx(0.003, abs=4 * line.slope_stderr)
    assert "10,000,000 points" in capsys.readouterr().out
