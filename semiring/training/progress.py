"""The progress bar of every trainer."""

from tqdm import tqdm


def progress_bar(label: str | None, total: int | None, *, show: bool) -> tqdm:
    """A bar on standard error, if asked for and if that is a terminal."""
    return tqdm(desc=label, total=total, leave=False, disable=None if show else True)
