"""The manual's examples, run in the order in which a reader meets them."""

import re
import shutil
import subprocess

import pytest
from ruamel.yaml import YAML

import shoal
from support import ENVIRONMENT, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shoal, "pool", lambda workers, pool=shoal.pool: pool(0))
    shutil.copy(ROOT / "api" / "demo" / "state.npy", tmp_path)
    blocks = [block for page in PAGES for block in re.findall(r"```(yaml|python)\n(.*?)```", page.read_text(), re.S)]
    assert len(blocks) >= 7
    (tmp_path / "study.yaml").write_text(blocks[0][1])
    for index, (language, text) in enumerate(blocks[1:]):
        if language == "python":
            exec(text, {})
        elif "network" in (document := YAML(typ="safe").load(text)):
            assert shoal.train(document, f"model{index}", workers=0).model.card.error < 0.02, text
        else:
            assert shoal.run(document, f"study{index}.zarr").attrs["complete"]


@pytest.mark.skipif(not (ROOT / ".venv").exists(), reason="needs the environment of `make setup`")
def test_the_readmes_commands_run_in_a_new_shell(tmp_path):
    blocks = re.findall(r"```(yaml|sh)\n(.*?)```", PAGES[0].read_text(), re.S)
    (tmp_path / "study.yaml").write_text(next(text for language, text in blocks if language == "yaml"))
    (tmp_path / ".venv").symlink_to(ROOT / ".venv")
    script = "".join(text for language, text in blocks if language == "sh" and not text.startswith("make"))
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=ENVIRONMENT | {"PATH": "/usr/bin:/bin"}, check=True)
    assert {"study.zarr", "study.html", "mine"} <= {path.name for path in tmp_path.iterdir()}


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#]+)", page.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
