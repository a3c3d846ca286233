from pathlib import Path

import pytest

from capsnet import UserError
from capsnet.visualization.grids import save_image_grid
from tests.support.reading import list_examples, read_path
from tests.support.writers import create_noise, write_bytes, write_class_directories

EXPECTED = [("cat", 0), ("cat", 1), ("dog", 10), ("dog", 11)]
OUTPUTS = {
    "logdir": ["logdir/samples/set.png"],
    "run": ["runs/a/config.json", "runs/a/checkpoints/best.npz", "runs/a/results/separated.png"],
    "report": ["paper/report.html", "paper/report.json", "paper/confusion.png"],
    "results": ["out/.run", "out/reconstructions/step-1.png"],
    "cache": ["cache/0a1b/.stamp", "cache/0a1b/1.png"],
}


@pytest.fixture(autouse=True)
def photos():
    write_class_directories(".", ["cat", "dog"], each=2)


@pytest.mark.parametrize("kind", OUTPUTS)
def test_output_directories_are_not_classes(kind):
    for path in OUTPUTS[kind]:
        write_bytes(path, Path("cat/0.png").read_bytes())
    assert list_examples(read_path(".")) == EXPECTED


@pytest.mark.parametrize("path", ["drawn/0.png", "cat/0-2.png"])
def test_images_that_capsnet_wrote_are_not_examples(path):
    save_image_grid(create_noise(1, 8, 8, 3), path)
    assert list_examples(read_path(".")) == EXPECTED


def test_an_output_image_that_only_decoding_finds_is_named():
    write_class_directories(".", ["cat"], each=40)
    save_image_grid(create_noise(1, 8, 8, 3), "cat/0_copy.png")
    with pytest.raises(UserError, match=r"0_copy\.png is an output of capsnet"):
        read_path(".")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "file,label,class,score cat,score dog\ncat/0.png,1,dog,0.1,0.9\n"),
        ("a.csv", "id,label,prediction,score_cat,score_dog\ncat/0.png,dog,dog,0.1,0.9\n"),
        ("a.jsonl", '{"file": "cat/0.png", "label": 1, "class": "dog", "scores": [0.1, 0.9]}\n'),
    ],
)
def test_predictions_are_not_labels(name, text):
    write_bytes(name, text.encode())
    assert list_examples(read_path(".")) == EXPECTED
    with pytest.raises(UserError, match="capsnet's predictions"):
        read_path(name)
