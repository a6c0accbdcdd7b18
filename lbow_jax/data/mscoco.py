"""MSCOCO 2017 captions (Lin et al. 2014), from the official JSON files or their zip archive."""

import lzma
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path

from lbow_jax.data import download
from lbow_jax.data.groups import Group, keep_groups
from lbow_jax.data.json_files import parse_json
from semiring import limits
from semiring.allowance import check_bytes, load_lines
from semiring.files import InputError

ARCHIVE = download.Download(
    "http://images.cocodataset.org/annotations/annotations_trainval2017.zip",
    "113a836d90195ee1f884e704da6304dfaaecff1f023f49b6ca93c4aaae470268",
    "LBOW_MSCOCO_URL",
)
TRAIN, VALIDATION = "captions_train2017.json", "captions_val2017.json"
# zipfile passes on the errors of its decompressors, and has RuntimeError for what it cannot unpack.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, KeyError, OSError, OverflowError, RuntimeError, ValueError),
)


def read_captions(folder: Path, name: str) -> list[Group]:
    """One group for each image, with the captions in the order of the file."""
    path = download.find(folder, [name, f"annotations/{name}"])
    if path:
        return _groups("\n".join(load_lines(path, is_json=True)), str(path))
    archive = folder / ARCHIVE.name
    if not archive.is_file():
        download.fetch(ARCHIVE, folder, f"its {TRAIN} and {VALIDATION}")
    label = f"{archive}:{name}"
    with archive.open("rb") as stream:
        try:
            members = zipfile.ZipFile(stream)
            member = members.getinfo(f"annotations/{name}")
            check_bytes(member.file_size, limits.FILE, label)
            text = members.read(member).decode("utf-8-sig")
        except _DAMAGE as error:
            raise InputError(
                f"{archive} is damaged ({error}); delete it to download it again"
            ) from None
    return _groups(text, label)


def _groups(text: str, name: str) -> list[Group]:
    document = parse_json(text, name)
    annotations = document.get("annotations") if isinstance(document, dict) else None
    if not isinstance(annotations, list):
        raise InputError(f'{name} has no list of "annotations": it is not a COCO captions file')
    captions = defaultdict(list)
    for number, annotation in enumerate(annotations, 1):
        match annotation:
            case {"image_id": int(image) | str(image), "caption": str(caption)}:
                captions[image].append(caption)
            case _:
                raise InputError(f'{name}, annotation {number}: needs "image_id" and "caption"')
    return keep_groups(((f"image {image}", texts) for image, texts in captions.items()), name)
