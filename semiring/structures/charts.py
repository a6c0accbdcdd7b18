"""What the recursions over the spans of a sentence share.

They fill all spans of one width at a time, where a single word has width 0. The chart is kept in
two tables, so that no split needs a gather. When the spans of width `w` are next, the span from
`i` splits into `lefts[s, i]`, which ends at `i + s`, and `rights[s, i]`, which ends at `i + w`.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from semiring.structures.arrays import positions, pushed, resized, shifted
from semiring.structures.rings import Ring, Step


def stages(size: int, widths_each: int = 12, most: int = 4, start: int = 1) -> list[range]:
    """Divides the widths from `start` into a few runs.

    A loop has fixed shapes, and would spend five sixths of its time on splits and spans that do
    not exist. Each run gets a loop of its own, with tables no larger than it needs.
    """
    count = min(max(size // widths_each, 1), most)
    bounds = np.linspace(start, max(size, start), count + 1).astype(int).tolist()
    return list(itertools.starmap(range, itertools.pairwise(bounds)))


def spans_in(widths: range, size: int) -> int:
    """How many first words the tables of a stage have."""
    return max(size - widths.start, 1)


def over_widths(
    ring: Ring, step: Step, tables: Any, inputs: Any, runs: list[range], fills: Any = None
) -> Any:
    """Runs `step(ring, tables, (width, inputs))` over `stages`, and stacks its outputs.

    `tables` hold the narrower spans, and their new rows hold `fills`, by default -inf. `inputs`
    are indexed by `[width, first]`.
    """
    fills, outputs = fills or jax.tree.map(lambda _: -jnp.inf, tables), []
    for widths in runs:
        tables, rows = _for_stage(tables, fills, inputs, widths, spans_in(widths, runs[-1].stop))
        tables, output = ring.scan(step, tables, (jnp.arange(widths.start, widths.stop), rows))
        outputs.append(output)
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *outputs)


def _for_stage(
    tables: Any, fills: Any, inputs: Any, widths: range, columns: int
) -> tuple[Any, Any]:
    return (
        jax.tree.map(
            lambda table, fill: resized(table, widths.stop, columns, fill=fill), tables, fills
        ),
        jax.tree.map(lambda rows: rows[widths.start : widths.stop, :columns], inputs),
    )


def after(table: jax.Array, fill: float = -jnp.inf) -> jax.Array:
    """Files each span under the word before its first, as a right part."""
    return shifted(table, -1, axis=1, fill=fill)


def with_left(lefts: jax.Array, spans: jax.Array, row: Any) -> jax.Array:
    """The left parts for the next width."""
    return jnp.where(positions(lefts) == row, spans[None], lefts)


def with_right(rights: jax.Array, spans: jax.Array, fill: float = -jnp.inf) -> jax.Array:
    """The right parts for the next width."""
    return after(pushed(spans, rights), fill)


def by_width(table: jax.Array) -> jax.Array:
    """From `[first, last]` to `[width, first]`. Spans that pass the end get other entries."""
    size = len(table)
    flat = resized(lax.collapse(table, 0, 2), size * (size + 1), fill=0)
    return flat.reshape(size, size + 1, *table.shape[2:])[:, :size].swapaxes(0, 1)


def spans_of(event: jax.Array, length: Any) -> tuple[jax.Array, jax.Array]:
    """Which entries of a table of labels are spans, and whether they make a binary tree."""
    first, last = positions(event, 0), positions(event, 1)
    is_span = (event != -1) & (first <= last) & (last < length)
    reach = jnp.where(is_span, last, -1).max(1)
    inner_reach = lax.cummax(jnp.where(last > first, reach[None], -1), axis=1)
    # So many spans can avoid crossing only as a whole binary tree.
    return is_span, (is_span.sum() == 2 * length - 1) & (~is_span | (inner_reach <= last)).all()
