"""The docs' examples, run as written, and what the text around them says."""

import json
import re
import sys
from itertools import pairwise
from urllib.parse import unquote

import pytest

from tests.support.pages import blocks, follow
from tests.support.terminal import ROOT

# A page starts a dozen Python processes, one after another.
pytestmark = pytest.mark.timeout(300)

DOCS = ROOT / "docs"
HOW_TO = DOCS / "how-to"
LINKING = [ROOT / "README.md", ROOT / "app" / "README.md", *sorted(DOCS.rglob("*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/quickstart.md", "docs/testing.md"])
def test_every_command_of_a_first_page_succeeds(page, tmp_path):
    with follow(ROOT / page, tmp_path):
        assert (tmp_path / "printed").exists(), "The page has no command that could be run."


def test_how_to_one_per_host(tmp_path):
    with follow(HOW_TO / "one-per-host.md", tmp_path) as cluster:
        assert [cluster.peak(host=host) for host in "ab"] == [1, 1]

        cluster.clear_records()
        tasks = [cluster.app.tasks[f"crawler.{name}"] for name in ("backup", "vacuum")] * 3
        for result in [task.delay() for task in tasks]:
            result.get(timeout=30)
        wait_for_ends(cluster)
        assert max(cluster.peak(host=host) for host in "ab") == 1


def test_how_to_quotas_and_caps(tmp_path):
    with follow(HOW_TO / "quotas-and-caps.md", tmp_path) as cluster:
        assert cluster.peak("big_ram", host="small-1") == 1
        assert cluster.peak("big_ram", host="big-1") == 3
        assert cluster.peak("analytics_db") <= 2


def test_how_to_gangs(tmp_path):
    with follow(HOW_TO / "gangs.md", tmp_path) as cluster:
        assert len(cluster.runs(task="tuning.train")) == 2 + 2 * 3 * 2
        assert cluster.peak("cpu") <= 32


def test_how_to_memory(tmp_path):
    with follow(HOW_TO / "memory.md", tmp_path) as cluster:
        merges = cluster.runs(task="pipeline.merge")
        assert [run.resources["memory"] // 10**6 for run in merges] == [200, 400, 200]
        assert 1 < cluster.peak(task="pipeline.measure") <= 4


def test_how_to_trials(tmp_path):
    with follow(HOW_TO / "trials.md", tmp_path) as cluster:
        events = json.loads((tmp_path / "trials.json").read_text())["traceEvents"]
        assert sum(event["name"] == "setup" for event in events) == cluster.peak("cpu") == 4
        assert len(cluster.runs()) == 12


def test_how_to_devices(tmp_path):
    with follow(HOW_TO / "devices.md", tmp_path) as cluster:
        assert cluster.peak("gpu") == 2


def test_how_to_tenants_and_rates(tmp_path):
    with follow(HOW_TO / "tenants-and-rates.md", tmp_path) as cluster:
        starts = [run.start for run in cluster.runs(task="crm.locate")]
        assert starts[-1] - starts[0] > 0.9
        cluster.wait_until(lambda: cluster.peak("tenant:acme") == 4)
        assert cluster.peak("db") == 1 < cluster.peak(task="crm.export")


def test_how_to_budgets(tmp_path):
    with follow(HOW_TO / "budgets.md", tmp_path) as cluster:
        assert cluster.app.allot.label("llm").limits["budget"].startswith("20000")


def test_how_to_map(tmp_path):
    with follow(HOW_TO / "map.md", tmp_path) as cluster:
        assert len(cluster.runs()) < 100


def test_how_to_checkpoints(tmp_path):
    with follow(HOW_TO / "checkpoints.md", tmp_path) as cluster:
        names = [run.task.removeprefix("training.") for run in cluster.runs()]
        assert names == ["train", "answer", "train"]


def test_how_to_what_happened(tmp_path):
    with follow(HOW_TO / "what-happened.md", tmp_path) as cluster:
        cluster.wait_until(lambda: cluster.runs()[-1].state == "SUCCESS")
        assert len(cluster.runs()) == 4


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="Luigi does not install there")
def test_how_to_pipelines(tmp_path):
    with follow(HOW_TO / "pipelines.md", tmp_path) as cluster:
        assert cluster.app.allot.usage(by="label")["warehouse"].calls == 1


def test_how_to_ordered(tmp_path):
    with follow(HOW_TO / "ordered.md", tmp_path) as cluster:
        assert len(cluster.runs()) == 6


def test_how_to_outside_services(tmp_path):
    with follow(HOW_TO / "outside-services.md", tmp_path) as cluster:
        assert cluster.peak("crm") > 20
        assert len(cluster.runs(task="partner.index")) == 1


def test_how_to_change_limits(tmp_path):
    with follow(HOW_TO / "change-limits.md", tmp_path) as cluster:
        status = cluster.app.allot.status()
        (host,) = status.hosts
        assert host.state == "online"
        assert not [use.label for use in (*status.caps, *host.quotas) if use.live]


def test_how_to_find_and_stop(tmp_path):
    with follow(HOW_TO / "find-and-stop.md", tmp_path) as cluster:
        cluster.wait_until(lambda: not list(cluster.app.allot.tasks()))
        assert cluster.peak("tenant:acme") == 1


def test_how_to_new_code(tmp_path):
    with follow(HOW_TO / "new-code.md", tmp_path) as cluster:
        assert [run.resources for run in cluster.runs()] == [{"memory": 10**8}]


def test_how_to_placement(tmp_path):
    with follow(HOW_TO / "placement.md", tmp_path) as cluster:
        assert [run.host for run in cluster.runs(task="media.download")] == ["ssd-1", "web-1"]


def test_how_to_lending(tmp_path):
    with follow(HOW_TO / "lending.md", tmp_path) as cluster:
        wait_for_ends(cluster)
        parent, *children = cluster.runs()
        assert [parent.start < child.start < parent.end for child in children] == [True, True]
        assert all(first.end < second.start for first, second in pairwise(children))


def test_how_to_scaling(tmp_path):
    with follow(HOW_TO / "scaling.md", tmp_path) as cluster:
        assert cluster.app.allot.demand().wanted == {"small": 1}
        assert "No type could run genome.assemble." in cluster.celery("allot", "check").stdout


def wait_for_ends(cluster):
    cluster.wait_until(lambda: all(run.end for run in cluster.runs()))


def test_every_how_to_is_listed_and_has_a_test():
    pages = {page.name for page in HOW_TO.glob("*.md")} - {"README.md"}
    tests = {name for name in globals() if name.startswith("test_how_to_")}

    assert {f"test_how_to_{page[:-3].replace('-', '_')}" for page in pages} == tests
    assert pages <= set(links((HOW_TO / "README.md").read_text()))


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("```sh\nfalse\ntrue\n```", "false"),
        ("```console\n$ echo actual\nshown\n```", "actual"),
        ("```python\napp.no_such_thing\n```", "AttributeError"),
    ],
)
def test_a_wrong_example_is_noticed(block, complaint, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\n# wrong.py\nimport celery\napp = celery.Celery()\n```\n{block}\n")

    with pytest.raises(AssertionError, match=complaint), follow(page, tmp_path):
        pass


@pytest.mark.parametrize("page", LINKING, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for link in links(page.read_text()):
        path, _, anchor = unquote(link).partition("#")
        target = (page.parent / path).resolve() if path else page
        exists = target.exists() and target.is_relative_to(ROOT.resolve())
        if not exists or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(link)

    assert broken == []


def prose(text):
    for _, code in blocks(text):
        text = text.replace(f"\n{code}```", "\n```")
    return text


def links(text):
    text = re.sub(r"(?<!`)`[^`\n]+`", "code", prose(text))
    inline, defined = r"\]\(<?([^)\s>]+)", r"^\[[^\]]+\]: +(\S+)"
    found = re.findall(rf'{inline}|{defined}|(?:src|href)="([^"]+)"', text, re.MULTILINE)
    return [link for link in map("".join, found) if not re.match(r"[a-z]+:", link)]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ +(.*)", prose(page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
