"""The `eval` command."""

import dataclasses

import capsnet
from capsnet.backend.startup import initialize_backend
from capsnet.cli.command import Command, Invocation, RunOptions
from capsnet.cli.commands.data import DATA_SETTINGS
from capsnet.config.bit_widths import parse_bit_widths
from capsnet.config.fields import define_field


@dataclasses.dataclass(frozen=True)
class EvalOptions(RunOptions):
    """The flags of `eval` that are not settings of the run."""

    bits: str | None = define_field(
        None,
        "Quantization",
        "Post-training quantization of a float run. Several bit widths, as in 2,4,8, are compared.",
    )
    tta: bool = define_field(
        False, "Evaluation", "Test-time augmentation: average over translated and flipped copies."
    )
    attack: str | None = define_field(
        None, "Evaluation", "Adversarial attack to evaluate under.", choices=("fgsm", "pgd")
    )
    epsilon: str | None = define_field(
        None,
        "Evaluation",
        "The attack's L-infinity bound, as a fraction of the value range. Several, as in "
        "0.01,8/255, are compared. Default: 8/255.",
    )


def run_command(call: Invocation) -> None:
    """Print a run's metrics, or a table of them over several bit widths or epsilons."""
    options = call.options
    bit_widths = parse_bit_widths(options.bits) if options.bits else []
    if len(bit_widths) > 1 and (options.attack or options.epsilon):
        raise capsnet.UserError("--attack takes one value of --bits at a time.")
    initialize_backend(call.config.backend)
    from capsnet.evaluation.attacks import parse_epsilons

    if len(bit_widths) > 1:
        _compare_bit_widths(call, bit_widths)
        return
    config = call.config.replace(bits=bit_widths[0]) if bit_widths else call.config
    epsilons = parse_epsilons(options.epsilon) if options.epsilon else []
    if len(epsilons) > 1 and options.attack:
        _compare_epsilons(dataclasses.replace(call, config=config), epsilons)
        return
    metrics = capsnet.evaluate(
        config,
        options.checkpoint,
        options.tta,
        attack=options.attack,
        epsilon=epsilons[0] if epsilons else None,
    )
    if options.json:
        call.terminal.print_json(metrics)


def _compare_epsilons(call: Invocation, epsilons: list[float]) -> None:
    from capsnet.evaluation.runs import evaluate_attack, find_single_run
    from capsnet.evaluation.summary import format_metric_interval, format_metric_value

    options = call.options
    saved = find_single_run(call.config, options.checkpoint, options.tta, "--attack")
    rows = evaluate_attack(saved, options.attack, epsilons)
    if options.json:
        call.terminal.print_json(rows)
        return
    call.terminal.log_info(f"Test accuracy without the attack: {rows[0]['clean_accuracy']:.2%}.")
    call.terminal.print_table(
        ["Epsilon", f"Accuracy under {options.attack.upper()}", "95% CI", "Balanced accuracy"],
        [
            [
                f"{row['epsilon']:.4g}",
                format_metric_value("accuracy", row["accuracy"]),
                format_metric_interval("accuracy", row["accuracy_ci95"]),
                format_metric_value("balanced_accuracy", row["balanced_accuracy"]),
            ]
            for row in rows
        ],
    )


def _compare_bit_widths(call: Invocation, bit_widths: list[int]) -> None:
    from capsnet.evaluation.metrics import METRICS, get_primary_metric
    from capsnet.evaluation.runs import evaluate_bit_widths, find_single_run
    from capsnet.evaluation.summary import format_metric_value
    from capsnet.runs.results import read_final_metrics
    from capsnet.visualization.bit_widths import save_bit_width_plot

    options = call.options
    saved = find_single_run(call.config, options.checkpoint, options.tta, "A list of --bits")
    results = saved.open_results()
    rows = evaluate_bit_widths(saved, bit_widths)
    metric = get_primary_metric(saved.metadata.dataset_info)
    if options.json:
        call.terminal.print_json(rows)
    else:
        call.terminal.print_table(
            ["Bits", "Bytes", "Compression", f"Test {METRICS[metric].title}"],
            [
                [
                    row["bits"],
                    f"{row['bytes']:,}",
                    f"{rows[0]['bytes'] / row['bytes']:.1f}x",
                    format_metric_value(metric, row[metric]),
                ]
                for row in rows
            ],
        )
    if read_final_metrics(saved.run, saved.metadata):
        call.terminal.log_info(f"Plot: {save_bit_width_plot(rows, metric, results.path)}")
    else:
        call.terminal.log_info("The run has not finished, so no plot is added to its results.")


COMMAND = Command(
    "eval",
    "Evaluate a run on its test split, or on another --dataset. --run a,b,c is an ensemble.",
    run_command,
    EvalOptions,
    settings=["run", "logdir", "results", *DATA_SETTINGS, "layer_bits", "activation_bits"],
    finds_run=True,
)
