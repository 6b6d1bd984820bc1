"""Generate synthetic tables, serialize them in each file format, and load them as data sets."""

from pathlib import Path

import numpy as np
import pandas as pd

from eemrepro.datasets.loading import load_datasets
from eemrepro.datasets.specs import parse_dataset_specs
from eemrepro.io.openml_cache import SourceSettings


def make_frame(row_count=60, seed=0, **columns):
    """Return normal features `a` and `b`, then `columns`, then a random binary target `kind`."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, row_count)).round(3)
    kind = rng.permutation(np.resize(["no", "yes"], row_count))
    return pd.DataFrame({"a": a, "b": b, **columns, "kind": kind})


def load_dataset(source, **options):
    """Load `source`, which is a data frame, a `Path`, or a file's content as str or bytes."""
    if isinstance(source, str | bytes):
        Path("data").write_bytes(source.encode() if isinstance(source, str) else source)
        source = Path("data")
    return load_datasets(parse_dataset_specs({"datasets": source, **options}), SourceSettings())[0]


def as_csv(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def as_arff(frame):
    lines = ["@relation made"]
    for name, column in frame.items():
        if column.dtype.kind in "if":
            attribute_type = "numeric"
        else:
            attribute_type = "{" + ",".join(column.dropna().unique()) + "}"
        lines.append(f"@attribute {name} {attribute_type}")
    return "\n".join([*lines, "@data", as_csv(frame, header=False, na_rep="?")])


def as_xlsx(frame):
    frame.to_excel("saved.xlsx", index=False)
    return Path("saved.xlsx")


def as_parquet(frame):
    return frame.to_parquet()
