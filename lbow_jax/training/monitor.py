"""Watches the losses: a progress bar, TensorBoard scalars, and a stop when one is not finite."""

import math
import sys
import time
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
from tqdm import tqdm

from semiring.files import InputError

# Losses are read this many steps late, so that the device never waits for the host.
_LAG = 4
_LOG_EVERY = 10
_SHOWN = {"risk": "risk", "words": "loss", "bag": "bag"}
_TAGS = {"words": "word_loss", "bag": "bag_loss"}


class DivergedError(InputError):
    """The loss or the weights stopped being finite."""

    def __init__(self, what: str, step: int) -> None:
        super().__init__(
            f"non-finite {what} at step {step}, so training stopped. The last checkpoint and the "
            "best model, if any, are kept. Try a lower --learning_rate or a --clip_norm, in a new "
            "--workdir."
        )


class Monitor:
    """`curves` has the mean losses of every few steps. Without a folder it writes no scalars."""

    def __init__(
        self, folder: Path | None, first_step: int, last_step: int, *, progress: bool
    ) -> None:
        self._writer = None
        if folder:
            # tensorboardX takes seconds to import if it finds PyTorch.
            from lbow_jax.training.scalars import ScalarWriter

            self._writer = ScalarWriter(folder, first_step + 1)
        self.curves: list[dict[str, float]] = []
        self._bar = tqdm(
            initial=first_step,
            total=last_step,
            unit="step",
            disable=not progress,
            mininterval=0.5 if sys.stderr.isatty() else 30,
            dynamic_ncols=True,
        )
        self._pending: deque[tuple[int, Any, int]] = deque()
        self._pairs, self._since = 0, time.perf_counter()

    def add_step(self, step: int, losses: Mapping[str, Any], pairs: int) -> None:
        self._pending.append((step, losses, pairs))
        self.catch_up(_LAG)

    def catch_up(self, lag: int = 0) -> None:
        """Reads all but the last `lag` steps' losses, and raises if one is not finite."""
        while len(self._pending) > lag:
            step, losses, pairs = self._pending.popleft()
            values = {name: float(loss) for name, loss in jax.device_get(losses).items()}
            if not all(map(math.isfinite, values.values())):
                raise DivergedError("loss", step)
            self._extend_curves(step, values)
            self._pairs += pairs
            if step % _LOG_EVERY == 0:
                self._log(step)
            self._bar.update()

    def _extend_curves(self, step: int, values: dict[str, float]) -> None:
        """The last point is a running mean, which a resumed run takes up where it was left."""
        earlier = (step - 1) % _LOG_EVERY
        if earlier and self.curves and self.curves[-1]["step"] == step - 1:
            means = self.curves.pop()
            values = {
                k: (earlier * means.get(k, value) + value) / (earlier + 1)
                for k, value in values.items()
            }
        self.curves.append({"step": step, **values})

    def _log(self, step: int) -> None:
        means = {name: mean for name, mean in self.curves[-1].items() if name != "step"}
        now = time.perf_counter()
        speed = self._pairs / (now - self._since)
        self._pairs, self._since = 0, now
        scalars = {_TAGS.get(name, name): mean for name, mean in means.items()}
        self.add_scalars("train", scalars | {"pairs_per_second": speed}, step)
        shown = [f"{label} {means[name]:.2f}" for name, label in _SHOWN.items() if means.get(name)]
        self._bar.set_postfix_str(", ".join([*shown, f"{speed:,.0f} pairs/s"]), False)

    def add_scalars(self, prefix: str, values: Mapping[str, float], step: int) -> None:
        if self._writer:
            self._writer.add(prefix, values, step)

    def add_samples(self, pairs: Iterable[tuple[str, str]], step: int) -> None:
        if self._writer:
            # Indented, so that TensorBoard does not read them as Markdown.
            lines = (
                f"    {' '.join(source.split())}\n    → {output}\n" for source, output in pairs
            )
            self._writer.add_text("dev/samples", "\n".join(lines), step)

    def close(self) -> None:
        self._bar.close()
        if self._writer:
            self._writer.close()
