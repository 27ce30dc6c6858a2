"""The manual says what the program does."""

import json
import re

import pytest

FIELD = re.compile(r'\{"(\w+)", (?:MEMBER|MEMBER_AS|NAME|OBJECT|LIST)\(')
PAGES = {
    "docs/traces.md": ["trace/schema.c"],
    "docs/scenarios.md": ["scenario/scenario.c", "plan/plan.c", "cluster/cluster_spec.c", "cluster/disturbances.c"],
}


def code_words(*pages):
    spans = re.findall(r"`([^`\n]+)`", "".join(page.read_text() for page in pages))
    return {word for span in spans for word in re.findall(r"\w+", span)}


def json_blocks(page):
    return re.findall(r"```json\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(("page", "source"), [(page, source) for page in PAGES for source in PAGES[page]])
def test_every_key_is_described(root, page, source):
    keys = set(FIELD.findall((root / "sim" / source).read_text()))
    assert keys
    assert keys - code_words(root / page, root / "docs/policies.md") == set()


def test_every_field_of_the_summary_is_described(dryepoch, root):
    scenario = root / "scenarios/examples/by_hand.json"
    summary = json.loads(dryepoch("run", scenario, "--json", "--set", "cluster.nodes.0.gpu.memory=1").stdout)
    assert {*summary, *summary["shortage"], *summary["devices"][0]} - code_words(root / "docs/results.md") == set()


def test_the_summary_shown_is_the_programs(dryepoch, root):
    command, shown = re.search(
        r"\$ dryepoch (.*?)\n(.*?)```", (root / "docs/results.md").read_text(), re.DOTALL
    ).groups()
    assert dryepoch(*command.split(), cwd=root).stdout == shown


def test_the_examples_run(dryepoch, root, tmp_path):
    scenario, disturbances = json_blocks(root / "docs/scenarios.md")
    (trace,) = json_blocks(root / "docs/traces.md")
    examples = [
        {**json.loads(scenario.replace("../traces", str(root / "traces"))), "steps": 2},
        {
            "trace": json.loads(trace),
            "cluster": str(root / "scenarios/clusters/mixed.json"),
            **json.loads(f"{{{disturbances}}}"),
        },
    ]
    for example in examples:
        (tmp_path / "s.json").write_text(json.dumps(example))
        done = dryepoch("run", tmp_path / "s.json")
        assert done.returncode == 0, done.stderr


def test_links_lead_somewhere(root):
    for page in [root / "README.md", *root.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings], (page, anchor)
