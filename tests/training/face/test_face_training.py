import csv
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from erc_services.cli.main import app
from erc_stream.errors import InputError
from erc_stream.models.face.classifier import load_face_classifier
from erc_stream.training.face.ferplus import read_ferplus
from erc_stream.training.face.metrics import has_majority_label
from erc_stream.training.face.near_duplicates import find_near_duplicates
from tests.support.faces import encode_image

VOTE_COLUMNS = [
    "neutral",
    "happiness",
    "surprise",
    "sadness",
    "anger",
    "disgust",
    "fear",
    "contempt",
    "unknown",
    "NF",
]
USAGES = ["Training"] * 24 + ["PublicTest"] * 4 + ["PrivateTest"] * 4


def create_striped_image(number):
    """Return vertical stripes for an even `number`, and horizontal stripes for an odd one."""
    rng = np.random.default_rng(number)
    image = np.uint8(rng.integers(0, 150, 12).repeat(4) + rng.integers(0, 60, (48, 48)))
    return image.T if number % 2 else image


def write_table(path, rows, delimiter=","):
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)


def write_ferplus(directory, zipped=False, delimiter=","):
    """Write FER+, ending with a training duplicate of a test face and with a non-face image."""
    faces = [
        (usage, create_striped_image(n), np.roll([9, 0] + [0] * 8, n % 2)) for n, usage in enumerate(USAGES)
    ]
    faces += [("Training", *faces[-1][1:]), ("Training", create_striped_image(99), [0] * 9 + [10])]
    votes = [["Usage", "path" if zipped else "Image name", *VOTE_COLUMNS]]
    votes += [[usage, f"{n}.png", *counts] for n, (usage, _, counts) in enumerate(faces)]
    write_table(directory / ("labels.csv" if zipped else "fer2013new.csv"), votes, delimiter)
    if zipped:
        with ZipFile(directory / "images.zip", "w") as archive:
            for n, (_, image, _) in enumerate(faces):
                archive.writestr(f"{n}.png", encode_image(Image.fromarray(image), "PNG"))
    else:
        rows = [[0, " ".join(map(str, image.flat)), usage] for usage, image, _ in faces]
        write_table(directory / "fer2013.csv", [["emotion", "pixels", "Usage"], *rows], delimiter)
    return directory


@pytest.mark.parametrize(("zipped", "delimiter"), [(False, ","), (True, ";")])
def test_both_layouts_give_the_labelled_faces_by_split(tmp_path, zipped, delimiter):
    splits = read_ferplus(write_ferplus(tmp_path, zipped, delimiter))
    assert {name: len(faces) for name, faces in splits.items()} == {"train": 25, "dev": 4, "test": 4}
    assert (splits["dev"].images[1] == create_striped_image(25)).all()
    assert splits["dev"].votes[1].tolist() == [0, 9] + [0] * 8


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("fer2013new.csv", "1.png,0,9", "1.png,0,x", 'row 3: invalid vote count for "happiness"'),
        ("fer2013new.csv", "Training", "Practice", 'row 2: "Usage" must be'),
        ("fer2013new.csv", "Usage", "Use", 'no "usage" column'),
        ("fer2013.csv", "PublicTest", "Training", "its rows are not those of"),
        ("fer2013.csv", "\n0,", "\n0,300 ", 'row 2: "pixels" must be 2304 numbers'),
        ("labels.csv", "0.png", "gone.png", 'row 2: "path" must name a valid JPEG or PNG'),
    ],
)
def test_a_bad_table_is_refused_with_its_row(tmp_path, name, old, new, cause):
    path = write_ferplus(tmp_path, zipped=name == "labels.csv") / name
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_ferplus(tmp_path)


def test_a_mirrored_or_darker_photograph_is_a_near_duplicate():
    reference = torch.from_numpy(create_striped_image(0))
    faces = torch.stack([reference.flip(-1), reference // 2, torch.from_numpy(create_striped_image(2))])
    assert find_near_duplicates(faces, reference[None]).tolist() == [True, True, False]


def test_a_majority_is_over_half_of_the_votes_without_single_votes():
    votes = np.array([[6, 4, 0, 0], [5, 5, 0, 0], [5, 4, 1, 0], [4, 3, 3, 0], [1, 1, 1, 1]])
    assert has_majority_label(votes).tolist() == [True, False, True, False, False]


def test_the_command_writes_an_accurate_bundle_that_the_environment_variable_selects(tmp_path, monkeypatch):
    output_directory = tmp_path / "mine"
    options = f"--ferplus {write_ferplus(tmp_path)} --out {output_directory}"
    options += " --epochs 50 --width 8 --width 8 --device cpu"
    result = CliRunner().invoke(app, ["train-face", *options.split()], catch_exceptions=False)
    assert result.exit_code == 0
    card = " ".join((output_directory / "README.md").read_text().split())
    assert "trained on 24 faces" in card
    assert "Another 1 were removed" in card
    assert "| Accuracy, all faces, by the most votes | 100.0 (4) | 100.0 (4) |" in card

    monkeypatch.setenv("ERC_FACE_MODEL", str(output_directory))
    classifier = load_face_classifier("cpu")
    assert [
        classifier.labels[row.argmax()]
        for row in classifier.classify_faces([create_striped_image(50), create_striped_image(51)])
    ] == [
        "neutral",
        "joy",
    ]
