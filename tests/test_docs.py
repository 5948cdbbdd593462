import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from knc_dask.cli.app import main
from knc_dask.cli.demo import write_digits

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh|bash")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("knc ")]


@pytest.fixture
def after_the_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("knc-demo").mkdir()
    write_digits(Path("knc-demo/train.parquet"), Path("knc-demo/test.parquet"))


@pytest.mark.usefixtures("after_the_demo")
@pytest.mark.parametrize("name", ["README.md", "docs/cli.md", "docs/python.md"])
def test_examples_run(name):
    script, calls = "".join(blocks(ROOT / name, "python")), commands(ROOT / name)
    assert script or calls
    for args in calls:
        result = CliRunner().invoke(main, args, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    exec(script, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_resolve(page):
    for name, *args in commands(page):
        main.get_command(None, name).make_context(name, args)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / (target or page.name)
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
