"""The section with the layer table."""

from capsnet.evaluation.complexity import compute_layer_costs
from capsnet.evaluation.layer_calls import trace_layer_calls
from capsnet.reporting.context import ReportContext
from capsnet.reporting.sections import Section, Table

_MAX_EXPANDED_ROWS = 30


def create_layer_section(context: ReportContext) -> Section:
    """Tabulate each layer's output shape, parameters and FLOPs."""
    parts = {
        "classifier": context.layer_costs,
        "decoder": compute_layer_costs(trace_layer_calls(context.predictor.model.decoder)),
    }
    rows: list[list[str]] = []
    totals = {}
    for part, costs in parts.items():
        parameter_count = sum(cost.parameters for cost in costs)
        flops = sum(cost.flops or 0 for cost in costs)
        totals[part] = {
            "parameters": parameter_count,
            "flops": flops,
            "layers": [cost._asdict() for cost in costs],
        }
        rows += [
            [
                cost.name,
                cost.type,
                "×".join(map(str, cost.output_shape)),
                f"{cost.parameters:,}",
                "unknown" if cost.flops is None else f"{cost.flops:,}",
            ]
            for cost in costs
        ]
        bound = "at least " * any(cost.flops is None for cost in costs)
        rows.append([f"Total: {part}", "", "", f"{parameter_count:,}", f"{bound}{flops:,}"])
    title = "As a table" if len(rows) > _MAX_EXPANDED_ROWS else None
    return Section(
        "FLOPs are for one example: two per multiply-accumulate in convolutions, dense layers, "
        "votes and routing. Element-wise operations are not counted. Classification does not run "
        "the decoder.",
        table=Table(["Layer", "Type", "Output", "Parameters", "FLOPs"], rows, title, "layers"),
        summary={"architecture": totals},
    )
