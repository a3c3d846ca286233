"""The `eval` command: its metrics, attacks, and what it writes."""

from pathlib import Path

import pytest
from PIL import Image

from capsnet.visualization.bit_widths import save_bit_width_plot
from tests.support.processes import read_directory

pytestmark = pytest.mark.slow


def test_eval_prints_the_documented_keys_and_adds_missing_predictions(cli, copy):
    (copy / "results/predictions.csv").unlink(missing_ok=True)
    outcome = cli("eval", "--run", "copy", "--json")
    metrics = outcome.json
    keys = {
        "accuracy_ci95",
        "balanced_accuracy",
        "macro_f1",
        "auc",
        "kappa",
        "reconstruction_error",
    }
    assert keys <= metrics.keys() and sum(map(sum, metrics["confusion_matrix"])) == 37
    assert [entry["support"] for entry in metrics["per_class"]] == [10, 9, 9, 9]
    assert "Recall (sensitivity)" in outcome.errors
    assert len((copy / "results/predictions.csv").read_text().splitlines()) == 1 + 37


def test_eval_leaves_an_unfinished_runs_results_alone(cli, copy):
    for name in ("metrics.json", "test_acc.csv", "predictions.csv"):
        (copy / "results" / name).unlink(missing_ok=True)
    before = read_directory(copy / "results")
    assert cli("eval", "--run", "copy", "--json").json["examples"] == 37
    assert read_directory(copy / "results") == before


def test_a_stronger_attack_lowers_accuracy_and_changes_no_result(cli, copy):
    before = read_directory(copy / "results")
    args = ("eval", "--run", "copy", "--attack", "pgd", "--epsilon", "0,128/255", "--json")
    unperturbed, perturbed = cli(*args).json
    assert unperturbed["accuracy"] == unperturbed["clean_accuracy"] > 0.9
    assert perturbed["accuracy"] < 0.1 and perturbed["epsilon"] == 128 / 255
    assert read_directory(copy / "results") == before


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--epsilon 0.1", "needs --attack"),
        ("--attack fgsm --epsilon 8", "write 8/255"),
        ("--attack fgsm --epsilon nan", "from 0 to 1"),
        ("--attack fgsm --tta", "cannot be combined"),
        ("--attack fgsm --bits 2,4", "one value of --bits"),
    ],
)
def test_an_invalid_attack_is_refused(cli, trained, args, message):
    cli("eval", "--run", trained, *args.split()).assert_refused(message)


def test_the_bit_width_plot_replaces_only_its_own_file():
    Image.new("L", (2, 2)).save("quantization.png")
    rows = [{"bits": 32, "bytes": 400, "accuracy": 0.9}, {"bits": 4, "bytes": 50, "accuracy": 0.8}]
    paths = {save_bit_width_plot(rows, "accuracy", Path()) for _ in range(2)}
    assert paths == {Path("quantization-2.png")} and Image.open("quantization.png").size == (2, 2)
