"""Each row's settings, and the figures that the paper gives for it."""

from typing import Any

from semiring.files import InputError

COPY, BASELINE, WIDENED, LATENT = "copy", "seq2seq_attn", "seq2seq_attn_wide", "lbow_topk"

ROWS: dict[str, dict[str, Any]] = {
    COPY: {},
    "seq2seq": {"model": "seq2seq"},
    BASELINE: {"model": "seq2seq_attn"},
    WIDENED: {"model": "seq2seq_attn"},
    "vae_1e-3": {"model": "vae", "beta": 1e-3},
    "vae_1e-4": {"model": "vae", "beta": 1e-4},
    "bow_hard": {"model": "bow_hard"},
    LATENT: {"model": "lbow_topk"},
    "lbow_gumbel": {"model": "lbow_gumbel"},
    "lbow_bag_embedding": {"model": "lbow_topk", "bag_embedding": True},
    "lbow_copy": {"model": "lbow_topk", "copy_from_bag": True},
    "lbow_transformer": {"model": "lbow_transformer"},
    "cheating_bow": {"model": "cheating_bow"},
}

PUBLISHED_SCORES = ("bleu1", "bleu2", "bleu3", "bleu4", "rouge1", "rouge2", "rougeL")
# Table 1 and Figure 4.
PUBLISHED: dict[str, dict[str, tuple[float | None, ...]]] = {
    "quora": {
        "seq2seq": (54.62, 40.41, 31.25, 24.97, 57.27, 33.04, 54.62),
        BASELINE: (54.59, 40.49, 31.25, 24.89, 57.10, 32.86, 54.61),
        "vae_1e-3": (43.02, 28.60, 20.98, 16.29, 41.81, 21.17, 40.09),
        "vae_1e-4": (47.86, 33.21, 24.96, 19.73, 47.62, 25.49, 45.46),
        "bow_hard": (33.40, 21.18, 14.43, 10.36, 36.08, 16.23, 33.77),
        LATENT: (55.79, 42.03, 32.71, 26.17, 58.79, 34.57, 56.43),
        "lbow_gumbel": (55.75, 41.96, 32.66, 26.14, 58.60, 34.47, 56.23),
        "lbow_bag_embedding": (56.16, 42.14, None, None, 58.66, 34.36, None),
        "lbow_copy": (56.53, 42.67, None, None, 59.85, 35.30, None),
        "cheating_bow": (72.96, 61.78, 54.40, 49.47, 72.15, 52.61, 68.53),
    },
    "mscoco": {
        "seq2seq": (69.61, 47.14, 31.64, 21.65, 40.11, 14.31, 36.28),
        BASELINE: (71.24, 49.65, 34.04, 23.66, 41.07, 15.26, 37.35),
        "vae_1e-3": (68.81, 45.82, 30.56, 20.99, 39.63, 13.86, 35.81),
        "vae_1e-4": (70.04, 47.59, 32.29, 22.54, 40.72, 14.75, 36.75),
        "bow_hard": (48.14, 28.35, 16.25, 9.28, 31.66, 8.30, 27.37),
        LATENT: (72.60, 51.14, 35.66, 25.27, 42.08, 16.13, 38.16),
        "lbow_gumbel": (72.37, 50.81, 35.32, 24.98, 42.12, 16.05, 38.13),
        "cheating_bow": (80.87, 75.09, 62.24, 52.64, 49.95, 23.94, 43.77),
    },
}
# Figure 3, which was measured on training batches and counts punctuation as bag words.
PUBLISHED_BAG = {
    "quora": {LATENT: {"mode_precision": 46.99, "mode_recall": 80.32, "from_bag": 49.71}},
    "mscoco": {LATENT: {"mode_precision": 59.41, "mode_recall": 39.54, "from_bag": 57.89}},
}


def parse_rows(items: list[str], seeds: int) -> dict[str, int]:
    """Each chosen row's number of seeds, in the table's order. `ROW:N` sets one row's."""
    chosen: dict[str, int] = {}
    for item in items:
        name, colon, count = item.strip().partition(":")
        if name != "all" and name not in ROWS:
            raise InputError(f"--rows has {name!r}: choose from all, {', '.join(ROWS)}")
        if colon and not (count.isdecimal() and int(count) > 0):
            raise InputError(f"--rows has {item!r}: a number of seeds must follow the colon")
        for row in ROWS if name == "all" else [name]:
            chosen[row] = int(count) if colon else chosen.get(row, seeds)
    if not chosen:
        raise InputError("--rows names no row")
    return {name: chosen[name] for name in ROWS if name in chosen}
