import json
from html.parser import HTMLParser

from lbow_jax import Paraphraser
from lbow_jax.evaluation.report import render_report
from lbow_jax.paraphrasing.results import shown
from lbow_jax.search import generate


class Page(HTMLParser):
    """Each element's attributes and first text, by tag."""

    def __init__(self, text):
        super().__init__()
        self.elements, self._open = {}, {}
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self._open = dict(attributes)
        self.elements.setdefault(tag, []).append(self._open)

    def handle_data(self, data):
        self._open.setdefault("text", data)

    def texts(self, tag):
        return [element.get("text") for element in self.elements[tag]]


def test_a_run_writes_a_report_that_needs_no_other_file(demo_run):
    page = Page((demo_run() / "report.html").read_text("utf-8"))
    metrics = json.loads((demo_run() / "metrics.json").read_text())
    assert [image["alt"] for image in page.elements["img"]] == [
        *("Training loss", "Modes per training sentence", "Development scores")
    ]
    assert all(image["src"].startswith("data:image/svg") for image in page.elements["img"])
    assert not page.elements.keys() & {"script", "link", "a"}
    scores = metrics["clean"]["bleu4"], metrics["paper"]["rougeL"], metrics["bag"]["mode_recall"]
    assert {f"{score:.2f}" for score in scores} <= set(page.texts("td"))
    assert page.texts("dt")[:5] == ["Source", "Neighbours", "Bag", "Output", "References"]


def test_text_stays_text_and_the_bags_words_are_marked(demo_run):
    paraphraser = Paraphraser.load(demo_run())
    metrics = json.loads((demo_run() / "metrics.json").read_text())
    group = ("A man <script>x</script> &amp; rides.", '"><iframe> {{ 7 * 7 }}')
    page = Page(render_report(paraphraser.model, metrics, [], [], [group]))
    assert set(group) <= set(page.texts("dd"))
    assert not page.elements.keys() & {"script", "iframe"}
    [(_, bag)] = generate.plan(paraphraser.model, [paraphraser.model.tokenizer.split(group[0])], 0)
    assert set(page.texts("mark")) == {"highlighted", *dict(shown(bag))}
