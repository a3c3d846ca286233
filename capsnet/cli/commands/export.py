"""The `export` command."""

import dataclasses

import capsnet
from capsnet.cli.command import Command, Invocation, RunOptions
from capsnet.config.fields import define_field
from capsnet.exporters.formats import EXPORT_FORMATS

_CELL_TEMPLATES = ["{bytes:,}", "{accuracy:.2%}", "{latency_ms:.1f} ms", "{images_per_second:,}"]


@dataclasses.dataclass(frozen=True)
class ExportOptions(RunOptions):
    """The flags of `export`."""

    format: str = define_field(
        "saved_model", "Export", "Export format.", choices=tuple(EXPORT_FORMATS)
    )
    int8: bool = define_field(
        False, "Export", "int8 post-training quantization for litert, calibrated on training data."
    )
    native_ops: bool = define_field(
        False, "Export", "Native convolutions only, and no control flow: for NPUs and converters."
    )
    output: str | None = define_field(
        None, "Export", "Output path. Default: in exports/ in the run."
    )
    overwrite: bool = define_field(False, "Export", "Replace the files of an earlier export.")


def run_command(invocation: Invocation) -> None:
    """Export the run, and print the export's metrics beside the original's."""
    options, terminal = invocation.options, invocation.terminal
    report = capsnet.export(
        invocation.config,
        options.format,
        options.output,
        options.int8,
        options.overwrite,
        options.checkpoint,
        options.native_ops,
    )
    if options.json:
        terminal.print_json(report)
        return
    terminal.print_table(
        ["", "Bytes", f"Accuracy on {report['examples']:,}", "Latency", "Images/s"],
        [
            (name, *(template.format(**report[key]) for template in _CELL_TEMPLATES))
            for key, name in (("original", "original"), ("export", report["format"]))
        ],
    )
    terminal.log_info(f"Wrote {report['path']}, and its metadata in {report['path']}.json")


COMMAND = Command(
    "export",
    "Export a run's classifier for deployment, then reload and verify it.",
    run_command,
    ExportOptions,
    settings=["run", "logdir", "dataset", "data_dir", "bits", "layer_bits", "activation_bits"],
    finds_run=True,
)
