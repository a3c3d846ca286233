"""Writing a run's report, section by section."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from capsnet.config.schema import Config
from capsnet.errors import UserError, create_unknown_name_error
from capsnet.evaluation.splits import load_test_split, load_training_dataset
from capsnet.inference.saved_run import QUANTIZATION_SETTINGS, SavedRun, create_frozen_predictor
from capsnet.reporting import classification, examples, provenance, robustness, routing, thresholds
from capsnet.reporting.architecture import create_layer_section
from capsnet.reporting.context import ReportContext
from capsnet.reporting.directory import check_report_directory, stage_report
from capsnet.reporting.learning import LearningCurves, create_curves_section
from capsnet.reporting.page import write_page
from capsnet.reporting.perturbation import (
    PerturbationTarget,
    create_perturbation_section,
    resolve_perturbation_target,
)
from capsnet.reporting.sections import Section, SectionNotApplicableError
from capsnet.runs.naming import get_dataset_name, sanitize_file_name
from capsnet.utils import atomic, progress
from capsnet.utils.shapes import format_shape
from capsnet.utils.tables import format_table
from capsnet.visualization.plotting import with_plot_style

_SPLIT_TITLES = {"test": "test", "valid": "validation"}

type SectionFactory = Callable[[ReportContext], Section]


def list_sections(
    curves: LearningCurves, target: PerturbationTarget | None
) -> dict[str, SectionFactory]:
    """Return each section's factory by title, in the page's order. A new section goes here."""
    return {
        "Metrics": classification.create_metrics_section,
        "Per-class metrics": classification.create_recall_section,
        "Confusion matrix": classification.create_confusion_section,
        "ROC and precision-recall curves": thresholds.create_roc_section,
        "Calibration": thresholds.create_calibration_section,
        "Curves": partial(create_curves_section, logged=curves),
        "Misclassifications": examples.create_misclassification_section,
        "Grad-CAM": examples.create_gradcam_section,
        "Routing statistics": routing.create_statistics_section,
        "Couplings": routing.create_couplings_section,
        "Iterations": routing.create_iterations_section,
        "Reconstructions": examples.create_reconstruction_section,
        "Perturbation": partial(create_perturbation_section, requested=target),
        "Rotation, shift and scale": robustness.create_affine_section,
        "Adversarial attacks": robustness.create_attack_section,
        "Layers": create_layer_section,
    }


@with_plot_style
def write_report(
    config: Config,
    checkpoint: str = "best",
    output: str | os.PathLike[str] | None = None,
    split: str = "test",
    perturb_class: str | None = None,
    perturb_image: str | None = None,
) -> dict[str, Any]:
    """Write a run's report, and return `report.json`. `capsnet.report` lists the arguments."""
    saved = SavedRun.find(config, checkpoint)
    if saved.is_packed:
        raise UserError("A packed model has no decoder or curves. Give its run.")
    if split not in _SPLIT_TITLES:
        raise create_unknown_name_error("split", split, _SPLIT_TITLES)
    if split == "valid" and saved.has_other_dataset:
        raise UserError("--split valid means the run's own data. Omit it, or omit --dataset.")
    directory = _get_default_directory(saved, checkpoint, split)
    directory = Path(output).expanduser() if output else directory
    check_report_directory(directory)
    context, curves, description = _load_context(saved, split, directory)
    target = resolve_perturbation_target(context, perturb_class, perturb_image)

    with stage_report(directory) as staging:
        context = dataclasses.replace(context, directory=staging)
        sections = _create_sections(context, list_sections(curves, target))
        reasons = {title: item for title, item in sections.items() if isinstance(item, str)}
        summary: dict[str, Any] = {"report": str(directory / "report.html"), "left_out": reasons}
        for section in sections.values():
            summary |= section.summary if isinstance(section, Section) else {}
        write_page(
            staging / "report.html",
            name=saved.run.path.resolve().name,
            description=description,
            history=provenance.describe_history(saved.metadata),
            commands=provenance.format_train_commands(saved.metadata),
            settings=provenance.create_settings_table(saved.metadata),
            sections=sections,
        )
        atomic.write_json(staging / "report.json", summary)
    for title, reason in reasons.items():
        progress.log_info(f"Omitted: {title}. {reason}")
    progress.log_info(f"Report: {summary['report']}, beside each figure as PDF and PNG.")
    return summary


def _load_context(
    saved: SavedRun, split_name: str, directory: Path
) -> tuple[ReportContext, LearningCurves, str]:
    calibration_split = steps_per_epoch = protocol = None
    if saved.has_other_dataset:
        split, _ = load_test_split(saved)
    else:
        dataset = load_training_dataset(saved)
        split, protocol = dataset.splits[split_name], dataset.protocol
        calibration_split = dataset.splits["valid"] if split_name == "test" else None
        steps_per_epoch = len(dataset.splits["train"]) / saved.metadata.config.batch_size
    model, step = saved.load_model_and_step()
    predictor = create_frozen_predictor(model, saved.config)
    quantization = " and post-training quantization" * saved.is_post_training_quantized
    description = (
        f"The {saved.config.model} model with the weights of step {step:,}{quantization}, on the "
        f"{len(split):,} {_SPLIT_TITLES[split_name]} examples of {saved.config.dataset}, "
        f"at {format_shape(split.image_shape)}."
    ) + f" Split protocol: {protocol}." * bool(protocol)
    curves = LearningCurves(saved.open_results().read_curves(), step, steps_per_epoch)
    return ReportContext(predictor, split, directory, calibration_split), curves, description


def _create_sections(
    context: ReportContext, factories: Mapping[str, SectionFactory]
) -> dict[str, Section | str]:
    """Return each section, or the reason why it is omitted."""
    sections: dict[str, Section | str] = {}
    with progress.track_task("Reporting", len(factories)) as task:
        for title, create_section in factories.items():
            try:
                sections[title] = section = create_section(context)
            except SectionNotApplicableError as reason:
                sections[title] = str(reason)
            else:
                if (table := section.table) and table.name:
                    for suffix, table_format in (("csv", "csv"), ("tex", "latex")):
                        text = format_table(table.headers, table.rows, table_format)
                        atomic.write_text(context.directory / f"{table.name}.{suffix}", f"{text}\n")
            task.advance(1, title)
    return sections


def _get_default_directory(saved: SavedRun, checkpoint: str, split_name: str) -> Path:
    """A report on other weights or examples gets its own directory."""
    suffixes = [get_dataset_name(saved.config.dataset)] * saved.has_other_dataset
    suffixes += [name for name in (checkpoint, split_name) if name not in ("best", "test")]
    if saved.is_post_training_quantized:
        values = {name: getattr(saved.config, name) for name in QUANTIZATION_SETTINGS}
        suffixes += [f"{name}={value}" for name, value in values.items() if value]
    return saved.run.path / sanitize_file_name("-".join(["report", *suffixes]))
