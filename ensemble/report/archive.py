"""What is worth bringing back from a store or a model folder, as one archive."""

import shutil
import tempfile
from pathlib import Path

from shoal.emulators.folder import CARD, CHECKPOINT
from shoal.ensemble.store.paths import locate
from shoal.ensemble.store.store import open_study

# In a job's log, the archive stands between two of these.
MARK = "<shoal results>"


def archive(place: str) -> bytes:
    """A zip of the model; or of the statistics, the report, and each validation with its picture."""
    from shoal.ensemble.report.page import write_report
    from shoal.ensemble.report.pictures import draw_validation, save

    path = locate(place)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "results")
        if (path / CARD).exists():
            shutil.copytree(path, folder, ignore=shutil.ignore_patterns(CHECKPOINT))
        else:
            tree = open_study(path)
            write_report(tree, folder / "report.html")
            for name, group in tree.children.items():
                if name.startswith(("statistics", "validation_")):
                    group.to_dataset().drop_encoding().to_zarr(
                        folder / f"{name}.zarr", consolidated=False, zarr_format=3
                    )
                if name.startswith("validation_"):
                    save(draw_validation(group), folder / f"{name}.png")
        return Path(shutil.make_archive(str(folder), "zip", folder)).read_bytes()
