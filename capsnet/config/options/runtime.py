"""Settings that choose where a run executes and what it writes. None changes its result."""

from dataclasses import dataclass

from capsnet.config.fields import define_runtime_field

BACKENDS = ("tensorflow", "jax")


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """The run directory, and how often it is written."""

    run: str | None = define_runtime_field(
        None,
        "Output",
        "Run name under --logdir, or a path; an existing run resumes. Default: from the settings.",
        aliases=("resume", "save_dir"),
    )
    logdir: str = define_runtime_field("logdir", "Output", "Parent directory of the runs.")
    results: str | None = define_runtime_field(
        None, "Output", "Directory for CSV files and images. Default: results/ in the run."
    )
    train_sum_freq: int | None = define_runtime_field(
        None,
        "Output",
        "Logging interval, in steps. Default: 100, or less in a short run.",
        min_value=1,
    )
    val_sum_freq: int | None = define_runtime_field(
        None,
        "Output",
        "Validation interval, in steps; 0 for none. Default: 500, or less on small data.",
        min_value=0,
    )
    save_freq: int = define_runtime_field(
        3, "Output", "Checkpoint interval, in epochs, besides one per validation.", min_value=1
    )


@dataclass(frozen=True, kw_only=True)
class DeviceOptions:
    """The framework and devices."""

    backend: str | None = define_runtime_field(
        None, "Devices", "Framework. Default: KERAS_BACKEND, else tensorflow.", choices=BACKENDS
    )
    num_gpu: int | None = define_runtime_field(
        None,
        "Devices",
        "Maximum number of GPUs per machine; 0 for the CPU. Default: all.",
        min_value=0,
        aliases=("gpu", "gpus", "device"),
    )
    batch_size_per_gpu: int | None = define_runtime_field(
        None, "Devices", "Per-GPU batch size: --batch_size is this times --num_gpu.", min_value=1
    )
    thread_per_gpu: int | None = define_runtime_field(
        None,
        "Devices",
        "Per-GPU input threads: --num_threads is this times --num_gpu.",
        min_value=1,
        max_value=64,
    )
