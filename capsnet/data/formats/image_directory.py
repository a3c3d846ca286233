"""Image files, labeled by their directories, by a manifest, by their names, or not at all."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.formats import hdf5, matlab, numpy_files, parquet, pickled, pixel_csv, ucr
from capsnet.data.images.decoding import DICOM_SUFFIXES, is_image_file
from capsnet.data.images.dicom import read_patient_id
from capsnet.data.io.archives import is_archive
from capsnet.data.io.files import DatasetFile, compute_file_fingerprint
from capsnet.data.io.sheets import SHEET_SUFFIXES
from capsnet.data.io.tables import is_manifest_table
from capsnet.data.layouts import file_names
from capsnet.data.layouts.annotations import apply_manifests
from capsnet.data.layouts.auxiliary import Selection, select_examples
from capsnet.data.layouts.directories import (
    Annotations,
    annotate_from_directories,
    check_class_directories,
)
from capsnet.data.layouts.file_index import FileIndex
from capsnet.data.layouts.named_arrays import infer_role
from capsnet.data.raw import SAMPLE_SIZE, RawDataset, RawExample, RawStream
from capsnet.errors import UserError
from capsnet.utils import progress
from capsnet.utils.text import format_truncated_list

_UNREADABLE_SUFFIXES = (
    ".heic",
    ".heif",
    ".avif",
    ".jp2",
    ".dng",
    ".cr2",
    ".nef",
    ".nii",
    ".nii.gz",
)
_TEXT_MANIFEST = re.compile(r"\D*(label|annotation|train|val|test)\D*\.txt")
_OTHER_MANIFEST = re.compile(
    r"(train|val|test)[a-z_-]*\d{1,2}\.txt"
    r"|\D*(label|annotation|split|train|val|test|manifest|metadata)\D*\.json"
)
_LABEL_PATH = re.compile(r"label|annot|class|categor|target|truth|(?<![a-z])(gt|y)(?![a-z])")
_UNREAD_LABEL_SUFFIXES = (".xls", ".ods", ".numbers", ".xml")
_DATA_SUFFIXES = (".txt", ".json", ".yaml", ".yml", ".csv", ".tsv", ".mat", ".npy", ".pkl", ".dat")
_MIN_EXAMPLE_ARRAYS = 4


def list_examples(files: list[DatasetFile]) -> list[DatasetFile]:
    """Return the image files, or else the numbered `.npy` files that each hold one example."""
    if images := list(filter(is_image_file, files)):
        return images
    arrays = [file for file in files if file.name.endswith(".npy")]
    is_numbered = sum(any(map(str.isdigit, file.name)) for file in arrays) >= _MIN_EXAMPLE_ARRAYS
    return arrays if is_numbered and all(infer_role(f.stem) != "labels" for f in arrays) else []


def is_manifest(file: DatasetFile) -> bool:
    """Return whether `file` may list images."""
    name = file.name
    if name.endswith(SHEET_SUFFIXES):
        return not (name.startswith("~$") or parquet.has_images(file))  # the first: Excel's lock
    is_named_so = _TEXT_MANIFEST.fullmatch(name) or _OTHER_MANIFEST.fullmatch(name)
    return bool(is_named_so) or is_manifest_table(file)


def select_files(files: list[DatasetFile]) -> list[DatasetFile]:
    """Select all `files` if they include images, unless those only preview another format."""
    if not (images := list_examples(files)):
        return []
    if is_image_file(images[0]) and len({image.parts[:-1] for image in images}) == 1:
        others = [file for file in files if not is_image_file(file)]
        readers = (matlab, numpy_files, hdf5, pickled, parquet, ucr, pixel_csv)
        arrays = [file for reader in readers for file in reader.select_files(others)]
        tables = [file for file in others if not file.name.endswith((".txt", ".json"))]
        if arrays and not any(map(is_manifest, tables)):
            return []
    return [file for file in files if not is_archive(file)]


def read_files(files: list[DatasetFile], options: ReaderOptions) -> RawDataset:
    """Read the images in `files` as streams, with the annotations that their layout gives."""
    images = list_examples(files)
    suffix = ".npy" if images[0].name.endswith(".npy") else ()
    others = [file for file in files if not (is_image_file(file) or file.name.endswith(suffix))]
    if unreadable := [file for file in others if file.name.endswith(_UNREADABLE_SUFFIXES)]:
        progress.log_warning(
            f"Skipped, in an unsupported format: {format_truncated_list(unreadable)}."
        )
    selection = Selection(images, [], []) if options.is_legacy else select_examples(images)
    if not selection.examples:
        raise UserError(f"{options.dataset} holds no images other than capsnet's own outputs.")

    annotations = _annotate_images(selection, others, options)
    splits: dict[str, list[DatasetFile]] = defaultdict(list)
    for image, annotation in annotations.items():
        splits[annotation.split or "train"].append(image)
    streams = {}
    for split, members in splits.items():
        origin = f"{options.dataset} ({split})" if len(splits) > 1 else options.dataset
        labeled = _drop_unlabeled(members, annotations)
        streams[split] = _create_stream(origin, labeled, annotations, options)
    return RawDataset(streams)


def _annotate_images(
    selection: Selection, others: list[DatasetFile], options: ReaderOptions
) -> Annotations:
    annotations = annotate_from_directories(selection.examples)
    if options.ignores_labels:
        annotations = _replace_labels(annotations, [None] * len(annotations))
    elif options.label_pattern:
        paths = ["/".join(image.parts) for image in annotations]
        pattern = re.compile(options.label_pattern)
        labels = file_names.extract_with_pattern(pattern, paths, "--label_pattern")
        annotations = _replace_labels(annotations, list(labels))

    manifests = list(filter(is_manifest, others))
    if options.is_legacy:
        manifests = [file for file in manifests if not _OTHER_MANIFEST.fullmatch(file.name)]
    has_manifest_labels = False
    if manifests:
        indices = FileIndex(selection.examples), FileIndex(selection.masks + selection.thumbnails)
        annotations, has_manifest_labels = apply_manifests(
            manifests, annotations, *indices, options
        )
    if options.is_legacy:
        return annotations
    is_labeled = any(annotation.label for annotation in annotations.values())
    is_from_directories = is_labeled and not (has_manifest_labels or options.label_pattern)
    if is_from_directories:
        check_class_directories(annotations, options.dataset)
    elif not any(annotation.split for annotation in annotations.values()):
        splits = file_names.infer_splits_from_names(list(annotations)) or []
        for (image, annotation), split in zip(list(annotations.items()), splits, strict=False):
            annotations[image] = annotation._replace(split=split)
    if is_labeled or options.ignores_labels:
        return annotations
    return _label_from_names(annotations, selection.masks, others, options)


def _replace_labels(annotations: Annotations, labels: list[str | None]) -> Annotations:
    pairs = zip(annotations.items(), labels, strict=True)
    return {image: annotation._replace(label=label) for (image, annotation), label in pairs}


def _label_from_names(
    annotations: Annotations,
    masks: list[DatasetFile],
    others: list[DatasetFile],
    options: ReaderOptions,
) -> Annotations:
    """Take the classes from the file names. Refuse to go on without labels while any are unread."""
    labeled: Annotations = {}
    for split in dict.fromkeys(annotation.split for annotation in annotations.values()):
        members = {image: each for image, each in annotations.items() if each.split == split}
        if labels := file_names.infer_labels_from_names(list(members)):
            labeled |= _replace_labels(members, labels)
    if labeled:
        progress.log_info("The classes come from the file names.")
        return annotations | labeled

    advice = "To train an autoencoder, give --label_column none."
    if masks:
        raise UserError(
            f"{options.dataset} holds images and segmentation masks, such as {masks[0]}, but no "
            f"classes. capsnet classifies whole images, and does not segment. {advice}"
        )
    for file in others:
        is_named_so = _LABEL_PATH.search("/".join(file.parts).lower())
        is_data = file.name.endswith((*_DATA_SUFFIXES, *SHEET_SUFFIXES))
        if file.name.endswith(_UNREAD_LABEL_SUFFIXES) or (is_data and is_named_so):
            raise UserError(
                f"The images have no labels, unless {file} holds them, which cannot be read as a "
                f"manifest. Save them as CSV, with a file column and a label column. {advice}"
            )
    return annotations


def _drop_unlabeled(images: list[DatasetFile], annotations: Annotations) -> list[DatasetFile]:
    unlabeled = [image for image in images if annotations[image].label is None]
    if len(unlabeled) in (0, len(images)):
        return images
    progress.log_warning(f"Skipped, having no class: {format_truncated_list(unlabeled)}.")
    return [image for image in images if annotations[image].label is not None]


def _create_stream(
    origin: str, images: list[DatasetFile], annotations: Annotations, options: ReaderOptions
) -> RawStream:
    # The stream keeps only these, so that the listing is freed before the pixels are loaded.
    width = max(map(len, map(_encode_id, images)))
    ids = np.fromiter(map(_encode_id, images), f"S{width}", len(images))
    directories = [image.directory for image in images]
    origins = [image.origin for image in images]

    def iter_examples(step: int = 1) -> Iterator[RawExample]:
        for index in range(0, len(ids), step):
            parts = tuple(os.fsdecode(ids[index]).split("/"))
            file = DatasetFile(directories[index], parts, origins[index])
            yield RawExample(str(file), file.path)

    groups = [annotations[image].group for image in images]
    if not (any(groups) or options.group_column or options.group_pattern or options.is_legacy):
        groups = list(map(_infer_group, images))
    return RawStream(
        origin,
        iter_examples,
        compute_file_fingerprint(images),
        len(images),
        sample=lambda: iter_examples(1 + len(ids) // SAMPLE_SIZE),
        ids=ids,
        labels=[annotations[image].label for image in images],
        groups=groups if any(groups) else None,
    )


def _encode_id(image: DatasetFile) -> bytes:
    return os.fsencode("/".join(image.parts))


def _infer_group(image: DatasetFile) -> str | None:
    if image.name.endswith(DICOM_SUFFIXES) and (patient_id := read_patient_id(image.path)):
        return patient_id
    return file_names.infer_group_from_name(image)
