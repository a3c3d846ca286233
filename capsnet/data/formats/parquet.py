"""Parquet files with a column of encoded images, as Hugging Face datasets have."""

import contextlib
import json
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.io.columns import (
    find_group_column,
    find_split_column,
    infer_label_key,
    parse_split_cell,
)
from capsnet.data.io.extras import import_extra
from capsnet.data.io.files import DatasetFile, compute_file_fingerprint, group_by_split
from capsnet.data.raw import RawDataset, RawExample, RawStream
from capsnet.errors import UserError
from capsnet.utils.parse_errors import wrap_parse_errors
from capsnet.utils.text import format_truncated_list

_BATCH_SIZE = 64


class _Columns(NamedTuple):
    image: str
    label: str | None
    group: str | None
    split: str | None


def select_files(files: list[DatasetFile]) -> list[DatasetFile]:
    """Select the parquet files that hold images. Any other may be a manifest."""
    return list(filter(has_images, files))


def has_images(file: DatasetFile) -> bool:
    """Return whether `file` is a parquet file with a column of encoded images."""
    return file.name.endswith(".parquet") and bool(_list_image_columns(_read_schema(file)))


def read_files(files: list[DatasetFile], options: ReaderOptions) -> RawDataset:
    """Read `files` as streams. A split column, or else a file's name, gives the split."""
    schema = _read_schema(files[0])
    columns = _select_columns(schema, files[0], options)
    if columns.split:
        cells = [(file, cell) for file in files for cell in _read_column(file, columns.split)]
        shards = {parse_split_cell(str(cell), str(file)): files for file, cell in set(cells)}
    else:
        shards = group_by_split(files)
    streams = {
        split: RawStream(
            f"{members[0]} ({split})",
            partial(_iter_examples, members, columns, split),
            f"{compute_file_fingerprint(members)} {columns!a}",
        )
        for split, members in shards.items()
    }
    return RawDataset(streams, _get_class_names(schema, columns.label))


@contextlib.contextmanager
def _open_parquet(file: DatasetFile) -> Iterator[Any]:
    parquet = import_extra("pyarrow.parquet", "parquet", file)
    with wrap_parse_errors(file, "a parquet file"), parquet.ParquetFile(file.path) as opened:
        yield opened


def _read_schema(file: DatasetFile) -> Any:
    with _open_parquet(file) as opened:
        return opened.schema_arrow


def _read_column(file: DatasetFile, name: str) -> list[Any]:
    with _open_parquet(file) as opened:
        return opened.read([name]).column(0).unique().to_pylist()


def _list_image_columns(schema: Any) -> list[str]:
    """Return the columns of bytes, or of structures that have a field "bytes"."""
    kinds = {field.name: str(field.type) for field in schema}
    return [name for name, kind in kinds.items() if kind.endswith("binary") or "bytes: " in kind]


def _select_columns(schema: Any, file: DatasetFile, options: ReaderOptions) -> _Columns:
    images = _list_image_columns(schema)
    preferred = [name for name in images if name.lower() in ("image", "img")]
    if len(images) > 1 and not preferred:
        raise UserError(
            f"{file} has several image columns: {format_truncated_list(images)}. Name one 'image'."
        )
    names = [name for name in schema.names if name not in images]
    indices = find_group_column(names, options), find_split_column(names)
    group, split = (None if index is None else names[index] for index in indices)
    label = infer_label_key([name for name in names if name not in (group, split)], file, options)
    return _Columns((preferred or images)[0], label, group, split)


def _get_class_names(schema: Any, label_column: str | None) -> list[str] | None:
    """Return the names that Hugging Face's `datasets` stores in the schema's metadata."""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][label_column]
        return list(map(str, (feature.get("feature") or feature)["names"]))
    return None


def _iter_examples(files: list[DatasetFile], columns: _Columns, split: str) -> Iterator[RawExample]:
    for file in files:
        with _open_parquet(file) as opened:
            batches = opened.iter_batches(_BATCH_SIZE, columns=list(filter(None, columns)))
            rows = (row for batch in batches for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                name = f"row {number} of {file}"
                if columns.split and parse_split_cell(str(row[columns.split]), name) != split:
                    continue
                image = row.get(columns.image)
                image = image.get("bytes") if isinstance(image, dict) else image
                if not image:
                    raise UserError(f"{name} has no image bytes. Embed the images in the file.")
                label = _parse_label(row.get(columns.label), name)
                yield RawExample(name, image, label, row.get(columns.group))


def _parse_label(value: Any, location: str) -> Any:
    if isinstance(value, list):
        return [_parse_label(item, location) for item in value]
    if isinstance(value, float | bool):
        if not np.isnan(value) and value != int(value):
            raise UserError(f"{location} has the label {value}, which is no integer or name.")
        value = None if np.isnan(value) else int(value)
    if not isinstance(value, int | str | None):
        raise UserError(f"The label in {location} is no integer or name. Give --label_column.")
    return None if value == -1 else value  # which marks a test label that is withheld
