"""A run's report: one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lbow_jax.data.groups import Group
from lbow_jax.evaluation import bags
from lbow_jax.evaluation.evaluator import ROWS, generate_for
from lbow_jax.evaluation.scores import TITLES
from lbow_jax.paraphrasing.results import Plan, shown
from lbow_jax.search import generate
from lbow_jax.search.settings import SearchConfig
from lbow_jax.trained import Model

Curve = Sequence[Mapping[str, float]]

_EXAMPLES = 10
_CURVES = {
    "Training loss": {"words": "words, nats a token", "bag": "bag"},
    "Risk": {"risk": "risk", "entropy": "entropy, nats a lattice"},
    "Modes per training sentence": {"modes": "discovered", "target_modes": "in the target"},
    "KL divergence": {"divergence": "nats a sentence"},
}
_DEVELOPMENT = {name: TITLES[name] for name in ("bleu4", "self_bleu", "ibleu")}


def render_report(
    model: Model,
    metrics: Mapping[str, Any],
    curves: Curve,
    history: Curve,
    test: Sequence[Group],
) -> str:
    """`curves` are the training losses and `history` the development scores, both by step."""
    traits, logged = model.network.traits, curves[-1] if curves else {}
    plots = {
        heading: (curves, shown_lines)
        for heading, lines in _CURVES.items()
        if (shown_lines := {name: label for name, label in lines.items() if logged.get(name)})
    }
    plots["Development scores"] = history, _DEVELOPMENT
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lbow_jax.evaluation", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    config = model.config.to_dict()
    if model.config.train.objective != "risk":
        del config["risk"]
    return environment.get_template("report.html").render(
        name=model.title,
        needs_bag=traits.needs_bag,
        preset=config.pop("preset"),
        config=config,
        metrics=metrics,
        rows=ROWS,
        titles=TITLES,
        bag_titles=bags.TITLES,
        plots={name: _plot(name, *plot) for name, plot in plots.items() if plot[0]},
        examples=_examples(model, test[:_EXAMPLES]),
    )


def _plot(heading: str, curve: Curve, lines: Mapping[str, str]) -> str:
    figure = Figure(figsize=(4.2, 2.9), layout="constrained")
    axes = figure.subplots()
    steps = [point["step"] for point in curve]
    for name, label in lines.items():
        values = [point.get(name, float("nan")) for point in curve]
        axes.plot(steps, values, label=label, marker="o" if len(curve) < 30 else "", markersize=4)
    axes.set(title=heading, xlabel="step", xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def _examples(model: Model, groups: Sequence[Group]) -> list[dict[str, Any]]:
    tokens = [list(map(model.tokenizer.split, group)) for group in groups]
    sources, results = [group[0] for group in tokens], generate_for(model, tokens, SearchConfig())
    neighbours: list[Any] = [None] * len(sources)
    if model.network.traits.plans:
        plans = zip(sources, generate.plan(model, sources, SearchConfig.seed), strict=True)
        neighbours = [Plan.of(source, *plan).neighbours for source, plan in plans]
    return [
        {
            "source": group[0],
            "references": group[1:],
            "neighbours": near,
            "bag": None if generated.bag is None else dict(shown(generated.bag)),
            "output": generated.outputs[0],
        }
        for group, generated, near in zip(groups, results, neighbours, strict=True)
    ]
