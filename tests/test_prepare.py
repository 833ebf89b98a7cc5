"""Image folders and tables as people keep them."""

import shutil
import struct
import unicodedata
import zlib
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from support import COLOURS, image_folder, picture

from tgo.errors import TgoError
from tgo.models.params import ModelParams
from tgo.models.spec import resolve
from tgo.prepare.params import DataParams
from tgo.prepare.stage import prepare
from tgo.sources.decode import Options, decode
from tgo.sources.label_files import read_class_list, read_labels
from tgo.train.augment import draw_crops
from tgo.train.batches import BatchLoader


def prepared(source, tmp_path, **options):
    params = DataParams(source=str(source), **options)
    folder = tmp_path / f"out{len(list(tmp_path.glob('out*')))}"
    return prepare(params.listing(), params, folder)


def essence(images):
    arrays = (
        np.array(images.pixels(np.arange(len(images.ids)))),
        images.labels,
        images.train,
        images.sample,
    )
    return images.manifest.classes, [array.tolist() for array in arrays]


@pytest.fixture
def clean(tmp_path):
    image_folder(tmp_path / "clean/train")
    image_folder(tmp_path / "clean/val", 4, start=10)
    return tmp_path / "clean"


def test_the_bundled_sample_is_balanced(tmp_path):
    images = prepared("builtin/fashion-mnist-sample", tmp_path)
    assert np.bincount(images.labels[images.train]).tolist() == [800] * 10
    assert np.bincount(images.labels[images.sample]).tolist() == [200] * 10


@pytest.mark.parametrize("held_out", ["Valid", "VALIDATION", "test"])
def test_a_messy_folder_equals_its_clean_twin(clean, tmp_path, held_out):
    messy = shutil.copytree(clean, tmp_path / "my däta/archive")
    train, val = (messy / "train").rename(messy / "Train"), (messy / "val").rename(messy / held_out)
    for file in train.glob("red/*"):
        file.rename(file.with_name(f"{file.stem} çopy.PNG"))
    (val / "green").rename(val / "Green")
    (val / "aardvark").mkdir()
    image_folder(train / ".ipynb_checkpoints")
    image_folder(train / "blue/.thumbnails")
    (train / "blue/loop").symlink_to(train / "blue")
    for junk in (".DS_Store", "blue/._000.png", "blue/Thumbs.db", "notes.txt"):
        (train / junk).write_text("junk")
    assert essence(prepared(messy.parent, tmp_path)) == essence(prepared(clean, tmp_path))


def test_classes_match_by_name_when_one_is_not_held_out(clean, tmp_path):
    shutil.rmtree(clean / "val/blue")
    images = prepared(clean, tmp_path)
    for row in images.sample:
        assert images.ids[row].split("/")[1] == images.manifest.classes[images.labels[row]]
    image_folder(clean / "val", 1, start=50)
    (clean / "val/blue").rename(clean / "val/bleu")
    with pytest.raises(TgoError, match="no training images: bleu"):
        prepared(clean, tmp_path)


def test_a_folder_without_a_split_gets_a_seeded_stratified_one(tmp_path):
    source = image_folder(tmp_path / "flat", 30)
    for file in sorted(source.glob("red/*"))[10:]:
        file.unlink()
    (source / "red").rename(source / "train")  # a class, not a split
    first, again, other = (prepared(source, tmp_path, seed=seed) for seed in (0, 0, 1))
    assert first.manifest.classes == ["blue", "green", "train"]
    assert np.bincount(first.labels[first.sample]).tolist() == [6, 6, 2]
    assert not set(first.train) & set(first.sample)
    assert first.sample.tolist() == again.sample.tolist() != other.sample.tolist()


def test_a_class_list_selects_and_names_what_is_missing(clean, tmp_path):
    assert prepared(clean, tmp_path, classes=["Red", "blue"]).manifest.classes == ["blue", "red"]
    with pytest.raises(TgoError, match=r"data\.classes names pink, .* It has blue, green, red"):
        prepared(clean, tmp_path, classes=["red", "pink"])


def test_a_held_out_copy_of_a_training_image_is_left_out_and_listed(clean, tmp_path):
    Image.open(clean / "train/red/003.png").save(clean / "val/blue/copy.bmp")
    shutil.copy(clean / "val/red/010.png", clean / "val/red/again.png")
    images = prepared(clean, tmp_path)
    assert images.manifest.duplicates == {
        "val/blue/copy.bmp": "train/red/003.png",
        "val/red/again.png": "val/red/010.png",
    }
    assert "val/blue/copy.bmp" not in images.ids[images.sample]


def test_unusable_images_are_reported_together(clean, tmp_path):
    (clean / "train/red/empty.jpg").touch()
    (clean / "val/red/cut.png").write_bytes((clean / "train/red/000.png").read_bytes()[:200])
    Image.new("1", (10_000, 9_000)).save(clean / "train/blue/vast.png")
    with pytest.raises(TgoError, match=r"(?s)3 of the images.*vast.png: more .*empty.jpg.*cut.png"):
        prepared(clean, tmp_path)


def test_label_noise_touches_only_training_targets(tmp_path):
    images = prepared("builtin/fashion-mnist-sample", tmp_path, label_noise=0.5)
    wrong = images.targets != images.labels
    assert wrong[images.train].mean() == pytest.approx(0.5 * 0.9, abs=0.02)
    assert not wrong[images.sample].any()


def test_unusual_pixel_formats_decode_to_what_they_show(tmp_path):
    rgb = picture((90, 20, 130), 0)
    grey = np.asarray(rgb.convert("L"))
    turned = Image.Exif()
    turned[0x0112] = 6
    hidden = rgb.convert("RGBA")
    hidden.putalpha(0)
    cases = {
        "16.png": (Image.fromarray(grey.astype(np.uint16) * 257), {}, grey[..., None]),
        "grey.png": (Image.fromarray(grey), {}, grey[..., None]),
        "cmyk.tif": (rgb.convert("CMYK"), {}, rgb),
        "palette.png": (rgb.quantize(256), {}, rgb.quantize(256).convert("RGB")),
        "alpha.png": (hidden, {}, 255),
        "turned.png": (rgb.rotate(90), {"exif": turned}, rgb),
    }
    for name, (image, options, expected) in cases.items():
        image.save(tmp_path / name, **options)
        assert (
            np.asarray(decode(tmp_path / name, Options(white=65535))) == np.asarray(expected)
        ).all(), name


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bits", [8, 12, 16])
def test_deep_images_share_one_scale(tmp_path, bits, suffix):
    rng, expected = np.random.default_rng(0), []
    for name in ("dim", "lit"):
        (tmp_path / "set" / name).mkdir(parents=True)
        for index in range(40):  # the one image that fills the range is not among those surveyed
            top = 256 if (name, index) == ("lit", 3) else 60
            expected.append(rng.integers(0, top, (40, 40)))
            values = np.rint(expected[-1] * ((2**bits - 1) / 255)).astype(np.uint16)
            values[0, 0], expected[-1][0, 0] = 65535, 255  # a hot pixel
            Image.fromarray(values).save(tmp_path / f"set/{name}/{index:02d}.{suffix}")
    images = prepared(tmp_path / "set", tmp_path)
    assert images.manifest.white == 2**bits - 1
    assert np.array_equal(np.array(images.pixels(np.arange(80)))[..., 1], expected)


def test_twelve_bits_of_colour_in_sixteen_keep_their_detail(tmp_path):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    rgb = np.asarray(picture((90, 20, 130), 0))
    rows = b"".join(b"\0" + np.rint(row * (4095 / 255)).astype(">u2").tobytes() for row in rgb)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0))
    (tmp_path / "deep.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )
    assert np.array_equal(decode(tmp_path / "deep.png", Options(white=4095)), rgb)


def test_training_crops_reach_both_ends_of_wide_images(tmp_path):
    for index in range(12):
        pixels = np.array(picture((0, 0, 0), index, (64, 16) if index % 2 else (16, 48)))
        pixels[:3, :3, 0] = pixels[-3:, -3:, 2] = 255
        (tmp_path / f"set/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / f"set/{index % 2}/{index}.png")
    images, spec = prepared(tmp_path / "set", tmp_path), resolve(ModelParams(image_size=14))
    for row in (0, 11):
        height, width, _ = images.shapes[row]
        maps = draw_crops(np.full(200, width / height), 0.9, True, np.random.default_rng(0))
        loader = BatchLoader(images, spec, torch.device("cpu"))
        (crops,) = loader.iter_batches(np.full((1, 200), row), maps[None])
        red, _, blue = (crops.amax((2, 3)) > 200).float().mean(0)
        assert 0 < red < 0.3
        assert 0 < blue < 0.3


def table_rows(clean):
    files = sorted(clean.rglob("*.png"))
    return [(str(f.relative_to(clean)), f.parent.name, f.parents[1].name) for f in files]


TABLES = {
    "clean": ("path,label,split\n", "{0},{1},{2}\n"),
    "excel": (
        "\ufeffsep=;\r\nMy images;;\r\n;;\r\nFile Name;Class;Split\r\n",
        "{0};{1};{2}\r\n;;\r\n",
    ),
    "typed": ("Split\t LABEL \tnotes\tPath\n\n", "{3}\t {1} \t\t./{4}\n"),
    "quoted": (',"path", "label", "split"\n', '7,"{0}", "{1}", "{2}"\n'),
}


@pytest.mark.parametrize(("header", "row"), TABLES.values(), ids=TABLES)
def test_a_messy_table_equals_the_folder(clean, tmp_path, header, row):
    rows = [row.format(*r, r[2].upper(), r[0].replace("/", "\\")) for r in table_rows(clean)]
    (clean / "list.csv").write_text(header + "".join(reversed(rows)), newline="")
    assert essence(prepared(clean / "list.csv", tmp_path)) == essence(prepared(clean, tmp_path))


def test_a_table_needs_no_header_and_finds_decomposed_names(tmp_path):
    source = image_folder(tmp_path / "flat")
    (source / "red").rename(source / unicodedata.normalize("NFD", "réd"))
    names = ("blue", "green", "réd")
    lines = [f"{name},{name}/{index:03d}.png\n" for name in names for index in range(10)]
    (source / "list.csv").write_text("".join(lines))
    assert essence(prepared(source / "list.csv", tmp_path)) == essence(prepared(source, tmp_path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b,c\nx.png,1,2\n", "no header with the columns"),
        (b"path,label\n", "lists no images"),
        (b"path,split\na.png,train\n", "no header with the columns"),
        (b"path,label\na.png,cat\nb.png,\n", "line 3: the label is missing"),
        (b"path,label\na.png,tench, Tinca\n", "line 2: there are more cells"),
        (b"path,label\na.png,cat\na.png,dog\n", "line 3: a.png is listed above"),
        (b"path,label\na.png,cat\nb.png,Cat\n", "differ only in letter case: Cat / cat"),
        (b"path,label,split\na.png,cat,fold1\n", "line 2: the split is 'fold1'"),
        (b"path,label\na.png,caf\xe9\n", "not UTF-8"),
        (b"path,label\na.png,cat\nb.png,dog\n", r"(?s)a.png: No such file.*b.png"),
    ],
)
def test_a_bad_table_names_the_cause(tmp_path, content, message):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(TgoError, match=message):
        prepared(tmp_path / "list.csv", tmp_path)


@pytest.mark.parametrize(
    ("read", "content", "expected"),
    [
        (read_labels, "2\n10\n\n2.0e0\n", [2, 10, 2]),
        (read_labels, "Run of May\nid;Label\n1;cat\n2;NA\n", ["cat", "NA"]),
        (read_labels, "tench, Tinca\ncat\n", ["tench, Tinca", "cat"]),
        (read_class_list, "sea horse\ntarget\nbus\n", ["sea horse", "target", "bus"]),
        (read_labels, "cat\ntarget\ncat\n", ["cat", "target", "cat"]),
        (
            read_labels,
            'cap\nlabel\n27"\n"a ""b"""\nlabel\n',
            ["cap", "label", '27"', 'a "b"', "label"],
        ),
        (partial(read_labels, count=3), "label\ncap\nlabel\n", ["label", "cap", "label"]),
        (partial(read_labels, count=2), "label\ncap\nlabel\n", ["cap", "label"]),
        (read_class_list, "n01440764 tench, Tinca\r\nN02119789\r\n", ["n01440764", "n02119789"]),
        (read_class_list, "\ufeffClass\nsea horse\n\ncrab \n", ["sea horse", "crab"]),
    ],
)
def test_lists_of_names(tmp_path, read, content, expected):
    (tmp_path / "names.txt").write_text(content)
    assert read(tmp_path / "names.txt") == expected


def test_a_torchvision_name_uses_both_of_its_splits(tmp_path, monkeypatch):
    def dataset(root, train, download):
        data = [np.asarray(picture(c, [train, i])) for c in COLOURS.values() for i in range(4)]
        return SimpleNamespace(data=data, targets=[0] * 4 + [1] * 4 + [2] * 4, classes="cba")

    monkeypatch.setattr(torchvision.datasets, "CIFAR10", dataset)
    images = prepared("builtin/cifar10", tmp_path)
    assert (len(images.train), len(images.sample), images.manifest.classes) == (
        12,
        12,
        ["a", "b", "c"],
    )
    assert images.pixels(images.sample[:1])[0].mean((0, 1)).argmax() == 0  # class a is the red one


def test_splits_with_other_names_are_not_taken_for_classes(clean, tmp_path):
    (clean / "train").rename(clean / "first")
    (clean / "val").rename(clean / "second")
    with pytest.raises(TgoError, match="look like splits"):
        prepared(clean, tmp_path)


def test_tgo_csv_gives_the_labels_whatever_the_folders_say(clean, tmp_path):
    (clean / "tgo.csv").write_text("".join(f"{r[0]},{r[0][-5]}\n" for r in table_rows(clean)))
    assert prepared(clean, tmp_path).manifest.classes == list("0123456789")


@pytest.mark.parametrize(
    ("content", "message"),
    [("1\n1\n#N/A\n", "number 3 is '#N/A'"), ("0.jpg,0\n1.jpg,0\n2.jpg,1\n", "give it a header")],
)
def test_labels_that_would_be_misread_are_refused(tmp_path, content, message):
    (tmp_path / "labels.txt").write_text(content)
    with pytest.raises(TgoError, match=message):
        read_labels(tmp_path / "labels.txt")
