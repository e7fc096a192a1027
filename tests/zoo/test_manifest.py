import contextlib
import random

import pytest

from tests.support.fuzzing import fuzz_count
from tests.support.outside import ROOT
from tosaport.errors import ModelError
from tosaport.zoo.manifest import read_zoo, select

MANIFEST = """version = 1
[defaults]
samples = 2
[[model]]
name = "float"
path = "nets/a.onnx"
tags = ["vision"]
[[model]]
path = "nets/b.onnx"
licence = "MIT"
against = "float"
samples = 5
shapes = { "in:0" = [1, 3] }
"""


def read(tmp_path, content, **options):
    (tmp_path / "zoo.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_zoo(tmp_path / "zoo.toml", **options)


@pytest.mark.parametrize(
    "saved",
    [
        MANIFEST.encode(),
        MANIFEST.replace("\n", "\r\n").encode("utf-8-sig"),
        MANIFEST.replace('"nets/a.onnx"', r"'nets\a.onnx'"),
    ],
    ids=["plain", "bom and crlf", "backslashes"],
)
def test_a_manifest_as_people_save_it(tmp_path, saved):
    first, second = read(tmp_path, saved)
    assert (first.name, first.path, first.settings["samples"]) == ("float", tmp_path / "nets/a.onnx", 2)
    assert (second.name, second.settings["license"], second.settings["samples"]) == ("nets/b.onnx", "MIT", 5)
    assert second.settings["against"].path == first.path


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "samples = 5",
            "sample = 5",
            r'model 2 \("nets/b.onnx"\): no key named "sample"; did you mean "samples"',
        ),
        ("[1, 3]", '"1,3"', r'model 2 .*"shapes" must be a table such as'),
        ("samples = 2", "samples = true", r'\[defaults\]: "samples" must be a whole number'),
        ('path = "nets/a.onnx"', "", r'model 1 \("float"\): needs "path", "url" or "huggingface"'),
        ('path = "nets/a.onnx"', 'url = "https://example.invalid/a"', '"url" needs "sha256"'),
        ('path = "nets/a.onnx"', 'url = "file:///a.onnx"', '"url" must be an http or https URL'),
        ("nets/a.onnx", "../a.onnx", r'model 1 .*"path" leaves'),
        ('against = "float"', 'data = "/inputs"', '"data" leaves'),
        ('licence = "MIT"', 'then = "vela {output}"', 'no key named "then"'),
        ('licence = "MIT"', 'name = "float"', 'the name "float" is taken'),
        ("[[model]]", "[[models]]", 'did you mean "model"'),
        ("version = 1", "version = 2", "version 2 is not one that this release reads"),
        ("samples = 2", "samples = ", r"zoo.toml: not a TOML manifest.*line 3"),
    ],
)
def test_a_mistake_names_its_entry_and_key(tmp_path, old, new, message):
    with pytest.raises(ModelError, match=message):
        read(tmp_path, MANIFEST.replace(old, new))


def test_a_link_cannot_lead_out_but_models_dir_relocates(tmp_path):
    (tmp_path / "zoo").mkdir()
    (tmp_path / "zoo/nets").symlink_to(tmp_path)
    with pytest.raises(ModelError, match="leaves"):
        read(tmp_path / "zoo", MANIFEST)
    assert read(tmp_path / "zoo", MANIFEST, models_dir=tmp_path)[0].path == tmp_path / "nets/a.onnx"


def test_a_folder_is_a_zoo(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("b.ONNX", "sub/a.tflite", "._b.onnx", "notes.txt"):
        (tmp_path / name).touch()
    assert [entry.name for entry in read_zoo(tmp_path)] == ["b.ONNX", "sub/a.tflite"]


def test_selecting_by_name_pattern_or_tag(tmp_path):
    entries = read(tmp_path, MANIFEST)
    assert [entry.name for entry in select(entries, ["vision"])] == ["float"]
    assert [entry.name for entry in select(entries, ["nets/*"])] == ["nets/b.onnx"]
    with pytest.raises(ModelError, match='did you mean "vision"'):
        select(entries, ["float", "visoin"])


def test_mutated_manifests_are_read_or_refused(tmp_path):
    seeded, accepted = random.Random(0), 0
    values = [
        "1",
        "-1",
        "0.5",
        "nan",
        "true",
        '""',
        '"x"',
        '"\\u0000"',
        "[]",
        "[[]]",
        "[1]",
        "{}",
        "{a=1}",
        "1979-05-27",
    ]
    lines = (MANIFEST + (ROOT / "models/zoo.toml").read_text()[:1500]).splitlines()
    for _ in range(fuzz_count(500)):
        mutated = MANIFEST.splitlines()
        for _ in range(seeded.randint(1, 3)):
            place, other = seeded.randrange(len(mutated)), seeded.choice(lines)
            key = seeded.choice([mutated[place], other]).partition("=")[0]
            cut = seeded.randrange(len(other) + 1)
            mutated[place] = seeded.choice([other, other[:cut], f"{key}= {seeded.choice(values)}"])
        with contextlib.suppress(ModelError):
            accepted += len(read(tmp_path, "\n".join(mutated))) > 0
    assert accepted


def test_a_link_inside_a_data_folder_cannot_lead_out(tmp_path):
    (tmp_path / "zoo/samples").mkdir(parents=True)
    (tmp_path / "zoo/samples/a.npy").symlink_to(tmp_path / "private.npy")
    (tmp_path / "zoo/zoo.toml").write_text('[[model]]\npath = "a.onnx"\ndata = "samples"')
    with pytest.raises(ModelError, match=r'"data" leaves .*a\.npy'):
        read_zoo(tmp_path / "zoo/zoo.toml")


def test_a_loop_of_links_is_left_to_its_own_row(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "zoo.toml").write_text('[[model]]\npath = "loop"')
    assert [entry.name for entry in read_zoo(tmp_path / "zoo.toml")] == ["loop"]
