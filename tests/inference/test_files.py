import csv
import io
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import capsnet
from capsnet.data.info import DatasetInfo
from capsnet.evaluation.gradcam import compute_gradcam
from capsnet.inference.predictor import Predictor
from capsnet.visualization.previews import render_heatmaps
from tests.exporters.helpers import compute_scores, create_inputs, create_source
from tests.inference.helpers import parse_json_lines, write_untrained_run
from tests.support import writers
from tests.support.writers import write_image

pytestmark = pytest.mark.slow


def write_run(info):
    return write_untrained_run(Path("logdir/r"), create_source(info, routing="uniform"))


def test_predict_agrees_with_eval_on_files_of_any_size_and_color(cli, trained):
    images, labels = writers.create_easy_images(70, side=30, seed=5)
    labels[:7] = 0  # so that the accuracy is below 1
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        variant = image.repeat(3, 2)[:, index % 3 :] if index % 2 else image
        write_image(f"set/{label}/{index}.{'png' if index % 5 else 'jpg'}", variant)
    predictions = parse_json_lines(cli("predict", "--run", trained, "set", "--json"))
    assert set(predictions[0]) == {"file", "label", "class", "scores"}
    accuracy = np.mean([Path(line["file"]).parent.name == line["class"] for line in predictions])
    result = cli("eval", "--run", trained, "--dataset", "set", "--image_size", 12, "--json").json
    assert (result["accuracy"], result["examples"]) == (accuracy, 70)
    assert 0.8 < accuracy < 1


def test_unreadable_files_are_named_and_lose_no_other_result(cli, trained, shapes):
    images = np.load(shapes)["x_test"][:2]
    first, last = (write_image(f"{index}.png", image) for index, image in enumerate(images))
    writers.write_bytes("corrupt.png", b"\x89PNG")
    writers.write_bytes("corrupt.npy", b"\x93NUMPY")
    Path("empty").mkdir()
    invalid = ("corrupt.png", "corrupt.npy", "absent.jpg", "absent.npy", "empty")
    outcome = cli("predict", first, *invalid, last, "--run", trained, "--json")
    outcome.assert_refused(*invalid)
    scores = [line["scores"] for line in parse_json_lines(outcome)]
    assert_allclose(scores, capsnet.load(trained).predict(images), atol=1e-5)


def test_pillow_images_get_the_command_lines_scores(cli):
    run = write_run(DatasetInfo((12, 12, 3), tuple("abc")))
    image = Image.fromarray(writers.create_easy_images(1, side=40, channels=3)[0][0])
    paths = [write_image("a.png", image.convert("P")), write_image("b.jpg", image.convert("CMYK"))]
    lines = parse_json_lines(cli("predict", *paths, "--run", run, "--json"))
    scores = capsnet.load(run).predict([Image.open(path) for path in paths])
    assert_allclose(scores, [line["scores"] for line in lines], atol=1e-5)


@pytest.mark.both_backends
def test_array_files_of_signals_are_predicted_in_order_at_full_precision(cli):
    info = DatasetInfo((1, 40, 2), tuple("abc"), 1, (-0.02, 0.03), is_signal=True, dtype="float32")
    run, signals = write_run(info), create_inputs(info, 40)
    np.save("a.npy", signals[:35, 0])
    np.savez("b.npz", x=signals[35:, 0])
    lines = parse_json_lines(cli("predict", "a.npy", "b.npz", "--run", run, "--json"))
    assert [line["file"] for line in lines[34:36]] == ["a.npy[34]", "b.npz[0]"]
    expected = compute_scores(capsnet.load(run).model, signals)
    assert_allclose([line["scores"] for line in lines], expected, atol=1e-5)


def test_a_multilabel_run_predicts_every_class_over_one_half(cli, monkeypatch):
    run = write_run(DatasetInfo((9, 9, 1), tuple("abc"), 2, is_multilabel=True))
    monkeypatch.setattr(Predictor, "predict", lambda *_: np.array([[0.6, 0.2, 0.9], [0.4] * 3]))
    np.save("x.npy", writers.create_noise(2, 9, 9, 1))
    several, none = parse_json_lines(cli("predict", "x.npy", "--run", run, "--json"))
    assert (several["label"], several["labels"], several["classes"]) == (2, [2, 0], ["c", "a"])
    assert (none["label"], none["class"], none["classes"]) == (None, None, [])
    rows = cli("predict", "x.npy", "--run", run, "--csv").output.splitlines()[1:]
    assert rows == ["x.npy[0],2;0,c;a,0.6,0.2,0.9", "x.npy[1],,,0.4,0.4,0.4"]
    assert "(none)" in cli("predict", "x.npy", "--run", run).output


def test_names_stay_text_in_the_table_and_in_csv(cli):
    run = write_run(DatasetInfo((9, 9, 1), ("=1+1", "[bold]a,b\x1b[2J")))
    write_image("@cell.png", writers.create_noise(8, 8, 3))
    header, row = csv.reader(io.StringIO(cli("predict", "@cell.png", "--run", run, "--csv").output))
    assert header == ["file", "label", "class", "score =1+1", "score [bold]a,b\\x1b[2J"]
    assert row[0] == "'@cell.png" and row[2] in ("'=1+1", "[bold]a,b\\x1b[2J")
    table = cli("predict", "@cell.png", "--run", run).output
    assert "[bold]a,b" in table and "\x1b" not in table


def test_reconstructions_never_replace_a_file(cli, trained):
    for directory in "ab":
        write_image(f"{directory}/same.png", writers.create_noise(20, 20))
    before = Path("a/same.png").read_bytes()
    assert cli("predict", "a", "b", "--run", trained, "--reconstructions", "a").status == 0
    assert Path("a/same.png").read_bytes() == before
    assert [Image.open(f"a/same-{count}.png").size for count in (2, 3)] == [(12, 12)] * 2


def test_gradcam_writes_the_heat_map_of_each_examples_top_class(cli, trained, shapes):
    images = np.load(shapes)["x_test"][:2]
    np.save("x.npy", images)
    lines = parse_json_lines(
        cli("predict", "x.npy", "--run", trained, "--gradcam", "maps", "--json")
    )
    assert [line["gradcam"] for line in lines] == ["maps/x[0].png", "maps/x[1].png"]
    predictor = capsnet.load(trained)
    expected = render_heatmaps(images, compute_gradcam(predictor, images), predictor.dataset_info)
    assert_allclose([np.asarray(Image.open(line["gradcam"])) for line in lines], expected, atol=1)


def test_a_missing_run_lists_those_that_exist(cli, trained):
    cli("predict", "a.png", "--logdir", trained.parent).assert_refused("for --run: trained")
