import contextlib
import random

import pytest

from tests.support.fuzzing import fuzz_count
from tosaport.errors import ModelError
from tosaport.zoo.keys import IDENTITY_KEYS, SHARED_KEYS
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
    ("line", "value"),
    [
        ('shapes = { x = "1x3x8" }', {"x": [1, 3, 8]}),
        ("shapes = { input.1 = [1, 3] }", {"input.1": [1, 3]}),
        ('stages = "All"', ["all"]),
        ('tags = "vision"', ["vision"]),
        ("mean = 127.5", [127.5]),
        ("resize = 256", "256"),
        (f'sha256 = "sha256:{"AB" * 32}"', "ab" * 32),
    ],
)
def test_a_value_as_people_type_it(tmp_path, line, value):
    (entry,) = read(tmp_path, f'[[model]]\npath = "a.onnx"\n{line}')
    assert entry.settings[line.split()[0]] == value


def test_a_default_gate_is_for_the_models_that_have_an_original(tmp_path):
    entries = read(tmp_path, MANIFEST.replace("samples = 2", "min_sqnr = 20"))
    assert [entry.settings.get("min_sqnr") for entry in entries] == [None, 20]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "samples = 5",
            "sample = 5",
            r'model 2 \("nets/b.onnx"\): no key named "sample"; did you mean "samples"',
        ),
        ("[1, 3]", '"1,n"', r'model 2 .*"shapes" must be a table such as'),
        ("samples = 5", 'target = "ethos-u56"', r'model 2 .*"target": no target named'),
        ("samples = 5", 'resize = "zoom"', r'model 2 .*"resize" must be "stretch"'),
        ("samples = 5", "std = 0", r'model 2 .*"std" must be .* other than 0'),
        ("samples = 5", f"mean = {10**20}", r'model 2 .*"mean" must be a list of finite numbers'),
        ("samples = 5", "min_agreement = 99", '"min_agreement" must be a share from 0 to 1'),
        ('against = "float"', "min_sqnr = 20", '"min_sqnr" needs "against"'),
        ("samples = 5", 'huggingface = "a/b"\nfile = "c/../../d"', '"file" must be a path in the repository'),
        ("samples = 5", 'url = "ftp://me:secret@host/a?key=secret"', "found 'ftp://host/a'"),
        pytest.param("samples = 5", "samples = " + "9" * 5000, "not a TOML manifest", id="huge number"),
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


def test_a_folder_may_link_to_others_and_to_itself(tmp_path):
    for name in ("zoo/own/a.onnx", "store/b.onnx"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    for name, target in {"linked": "../store", "again": "own", "loop": "."}.items():
        (tmp_path / "zoo" / name).symlink_to(target)
    assert [entry.name for entry in read_zoo(tmp_path / "zoo")] == ["linked/b.onnx", "own/a.onnx"]


def test_selecting_by_name_pattern_or_tag(tmp_path):
    entries = read(tmp_path, MANIFEST)
    assert [entry.name for entry in select(entries, ["vision"])] == ["float"]
    assert [entry.name for entry in select(entries, ["nets/*"])] == ["nets/b.onnx"]
    with pytest.raises(ModelError, match='did you mean "vision"'):
        select(entries, ["float", "visoin"])


def test_mutated_manifests_are_read_or_refused(tmp_path):
    seeded, accepted = random.Random(0), 0
    values = ["1", "-1", "0.5", "nan", "true", '""', '"x"', r'"\u0000"', "1979-05-27"]
    values += ["[]", "[[]]", "[1]", "{}", "{a=1}", '{a.b="1x"}', "9" * 400]
    lines = [*MANIFEST.splitlines(), *(f"{key} = 1" for key in IDENTITY_KEYS | SHARED_KEYS)]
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
