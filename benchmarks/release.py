"""The code of the first release, as a baseline that runs beside this checkout."""

import compileall
import subprocess
import tarfile
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
_COMMIT = "db1fd2f"


def export_release(folder: Path) -> Path:
    """Unpacks the release from git into `folder`, with the bytecode that installing would add."""
    with (
        subprocess.Popen(["git", "archive", _COMMIT], cwd=CHECKOUT, stdout=subprocess.PIPE) as git,
        tarfile.open(fileobj=git.stdout, mode="r|") as archive,
    ):
        archive.extractall(folder, filter="data")
    compileall.compile_dir(folder, quiet=1)
    return folder
