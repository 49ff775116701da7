import functools
import hashlib
import http.server
import struct
import threading
import zlib

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sknl import NLCNNClassifier, make_windows
from sknl.datasets import (
    _tennessee_eastman,
    fetch_tennessee_eastman,
    load_image_folder,
    make_reactor_faults,
)


@pytest.fixture
def upstream_directory(tmp_path, monkeypatch):
    """Serve synthetic files with the upstream layout from a local server."""
    directory = tmp_path / "upstream"
    directory.mkdir()
    for name in list(_tennessee_eastman._CHECKSUMS):
        run = np.arange(170 * 52).reshape(170, 52) + int(name[1:3])
        np.savetxt(directory / name, run.T if name == "d00.dat" else run, "%d")
        checksum = hashlib.sha256((directory / name).read_bytes()).hexdigest()
        monkeypatch.setitem(_tennessee_eastman._CHECKSUMS, name, checksum)
    handler = functools.partial(
        http.server.SimpleHTTPRequestHandler, directory=directory
    )
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(
            _tennessee_eastman, "_URL", f"http://127.0.0.1:{server.server_port}/"
        )
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("SKNL_DATA", str(tmp_path / "home"))
        yield directory
        server.shutdown()


def test_download_is_cached_and_cache_is_not_modified(upstream_directory, tmp_path):
    data = fetch_tennessee_eastman()
    assert [run.shape for run in data.runs] == [(170, 52)] * 22
    assert [run[0, 1] for run in data.runs] == list(range(1, 23))
    assert (len(set(data.sensor_names)), len(set(data.fault_names))) == (52, 22)
    assert data.sensor_names[50] == "reactor cooling water flow"
    assert fetch_tennessee_eastman("test").labels[4].tolist() == [0] * 160 + [4] * 10
    for file in upstream_directory.iterdir():
        file.unlink()
    cache = tmp_path / "home" / "tennessee_eastman"
    cache.chmod(0o555)
    before = cache.stat().st_mtime_ns
    cached = fetch_tennessee_eastman(data_home=cache.parent)
    np.testing.assert_array_equal(cached.runs, data.runs)
    assert cache.stat().st_mtime_ns == before


def test_corrupt_download_is_discarded(upstream_directory, tmp_path):
    (upstream_directory / "d01.dat").write_text("1 2 3")
    with pytest.raises(ValueError, match="SHA256.*d01.dat"):
        fetch_tennessee_eastman(data_home=tmp_path / "other")
    assert [file.name for file in (tmp_path / "other/tennessee_eastman").iterdir()] == [
        "d00.dat"
    ]


def test_corrupt_cache_is_downloaded_again(upstream_directory, tmp_path):
    expected = fetch_tennessee_eastman().runs
    (tmp_path / "home/tennessee_eastman/d05.dat").write_text("1 2 3")
    np.testing.assert_array_equal(fetch_tennessee_eastman().runs, expected)


def test_reactor_is_deterministic_and_temperature_is_bounded():
    data = make_reactor_faults(3, 120, onset=40)
    np.testing.assert_array_equal(data.runs, make_reactor_faults(3, 120, onset=40).runs)
    assert not np.array_equal(
        data.runs, make_reactor_faults(3, 120, onset=40, random_state=1).runs
    )
    assert data.labels[1].tolist() == ["normal"] * 40 + ["catalyst decay"] * 80
    temperature = np.array(data.runs)[
        ..., data.sensor_names.index("reactor temperature")
    ]
    assert np.abs(temperature - 350).max() < 3


def test_reactor_needs_windows_for_high_accuracy():
    def make_split(seed):
        data = make_reactor_faults(random_state=seed)
        return make_windows(data.runs, data.labels, step=4)[:2]

    (X, y), (X_test, y_test) = make_split(0), make_split(1)
    linear = make_pipeline(StandardScaler(), LogisticRegression())
    assert linear.fit(X[:, :, -1], y).score(X_test[:, :, -1], y_test) < 0.7
    network = NLCNNClassifier(max_epochs=6, random_state=0).fit(X, y)
    assert network.score(X_test, y_test) > 0.8


def test_load_mixed_image_formats(tmp_path):
    for directory in ("cat/more", "dog", "empty", ".thumbnails"):
        (tmp_path / directory).mkdir(parents=True)
    Image.new("L", (9, 30), 100).save(tmp_path / "cat/a.PNG")
    Image.new("RGBA", (5, 5), (0, 0, 0, 0)).save(tmp_path / "cat/b.png")
    Image.fromarray(np.full((6, 6), 100 * 257, np.uint16)).save(
        tmp_path / "cat/more/c.png"
    )
    rotated = Image.new("RGB", (40, 20), "black")
    rotated.paste("white", (0, 0, 20, 20))
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn clockwise to view: the left side is the top.
    rotated.save(tmp_path / "dog/d.JPG", exif=exif)
    for other_file in (
        "notes.txt",
        "dog/Thumbs.db",
        "dog/._d.JPG",
        ".thumbnails/e.png",
    ):
        (tmp_path / other_file).write_text("not an image")
    X, y = load_image_folder(tmp_path, size=8)
    assert (X.shape, X.dtype, y.tolist()) == (
        (4, 3, 8, 8),
        np.uint8,
        ["cat"] * 3 + ["dog"],
    )
    assert [np.unique(x).tolist() for x in X[:3]] == [[100], [255], [100]]
    assert X[3, :, :3].min() > 240
    assert X[3, :, 5:].max() < 15
    (tmp_path / "dog/cut.jpg").write_bytes((tmp_path / "dog/d.JPG").read_bytes()[:-60])
    with pytest.raises(ValueError, match="cut.jpg"):
        load_image_folder(tmp_path)
    with pytest.raises(ValueError, match="no images in class directories"):
        load_image_folder(tmp_path / "dog")


def test_linked_directories_are_loaded_once(tmp_path):
    for directory in ("photos/cat", "day2"):
        (tmp_path / directory).mkdir(parents=True)
    for link in ("day2", "latest"):  # Two links to one directory.
        (tmp_path / "photos/cat" / link).symlink_to(tmp_path / "day2")
    Image.new("L", (4, 4), 200).save(tmp_path / "day2/a.jpe")
    (tmp_path / "day2/b.pgm").write_bytes(b"P5 1 1 65535 \xc8\x00")
    X, y = load_image_folder(tmp_path / "photos", size=2)
    assert y.tolist() == ["cat", "cat"]
    assert (X == 200).all()


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(("low", "high"), [(29300, 29420), (0, 1023)])
def test_16_bit_levels_are_kept_on_a_fixed_scale(tmp_path, suffix, low, high):
    levels = np.random.default_rng(0).integers(low, high, (8, 8)).astype(np.uint16)
    (tmp_path / "hot").mkdir()
    Image.fromarray(levels).save(tmp_path / f"hot/a.{suffix}")
    X, _ = load_image_folder(tmp_path, size=8)
    np.testing.assert_allclose(X[0] * 257, [levels] * 3, atol=0.01)
    Image.new("L", (8, 8), 200).save(tmp_path / "hot/b.png")
    mixed, _ = load_image_folder(tmp_path, size=8)
    np.testing.assert_array_equal(mixed, [X[0], np.full((3, 8, 8), 200)])


def test_16_bit_colour_png_keeps_its_low_byte(tmp_path):
    def encode_chunk(name, payload):
        checksum = struct.pack(">I", zlib.crc32(name + payload))
        return struct.pack(">I", len(payload)) + name + payload + checksum

    levels = np.random.default_rng(0).integers(0, 1024, (4, 4, 3)).astype(">u2")
    scanlines = b"".join(b"\0" + row.tobytes() for row in levels)
    (tmp_path / "part").mkdir()
    (tmp_path / "part/a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + encode_chunk(b"IHDR", struct.pack(">IIBBBBB", 4, 4, 16, 2, 0, 0, 0))
        + encode_chunk(b"IDAT", zlib.compress(scanlines))
        + encode_chunk(b"IEND", b"")
    )
    X, _ = load_image_folder(tmp_path, size=4)
    np.testing.assert_allclose(X[0] * 257, levels.transpose(2, 0, 1), atol=0.01)


@pytest.mark.parametrize("suffix", ["tif", "gif"])
def test_every_page_is_loaded(tmp_path, suffix):
    first, *others = [Image.new("L", (4, 4), 10 * page) for page in range(5)]
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
    first.save(tmp_path / f"a/stack.{suffix}", save_all=True, append_images=others)
    first.save(tmp_path / "b/single.png")
    X, y = load_image_folder(tmp_path, size=2)
    assert X[:, 0, 0, 0].tolist() == [0, 10, 20, 30, 40, 0]
    assert y.tolist() == ["a"] * 5 + ["b"]
