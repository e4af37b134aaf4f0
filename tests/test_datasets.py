"""The real data sets, their downloads from a server on this machine, and the generated ones."""

import gzip
import hashlib
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from scipy.io import loadmat

import tinygrad_nn as tn
from tinygrad_nn import datasets

LINES = "".join(f"{digit}.0000 {' '.join(['-1', '0.25'] * 128)} \n" for digit in (7, 3))
PACKED = gzip.compress(LINES.encode())


@pytest.fixture
def real(data_dir, monkeypatch):
    monkeypatch.setenv("TINYGRAD_NN_DATA", str(data_dir))
    monkeypatch.setitem(sys.modules, "pooch", None)  # so that nothing can be downloaded


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TINYGRAD_NN_DATA", str(tmp_path / "data"))
    for name in ("usps", "mnist"):
        (tmp_path / "data" / name).mkdir(parents=True)
    return tmp_path / "data"


@pytest.fixture
def site(tmp_path, folder, monkeypatch):
    """The directory that a loopback server offers as the home of the USPS test split."""
    (site := tmp_path / "site").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        source = f"http://127.0.0.1:{server.server_port}", hashlib.sha256(PACKED).hexdigest()
        monkeypatch.setattr(datasets, "SOURCES", {"usps/zip.test.gz": source})
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield site
        server.shutdown()


def assert_is_the_sample(X, y):
    assert y.tolist() == [7, 3] and X.tolist() == [[-1, 0.25] * 128] * 2


def test_the_checksums_are_those_of_the_real_files(real):
    for name, (_, checksum) in datasets.SOURCES.items():
        assert hashlib.sha256(datasets.fetch(name).read_bytes()).hexdigest() == checksum, name


def test_usps_has_its_published_class_counts(real):
    X, y = datasets.usps("test")
    assert (X.shape, X.dtype, X.min(), X.max()) == ((2007, 256), np.float32, -1, 1)
    assert np.bincount(y).tolist() == [359, 264, 198, 166, 200, 160, 170, 147, 166, 177]


def test_mnist_has_its_published_class_counts(real):
    X, y = datasets.mnist("test")
    assert (X.shape, X.dtype, X.min(), X.max()) == ((10_000, 784), np.float32, 0, 1)
    assert np.bincount(y).tolist() == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]


def test_roweis_digits_are_turned_upright_and_his_last_class_is_zero(real):
    stored = loadmat(datasets.fetch("usps/usps_all.mat"))["data"]
    X, y = datasets.usps_roweis()
    assert X.shape == (11_000, 256) and np.bincount(y).tolist() == [1100] * 10
    for digit, place in [(1, 0), (9, 8), (0, 9)]:
        np.testing.assert_allclose(255 * X[y == digit][7].reshape(16, 16), stored[:, 7, place].reshape(16, 16).T, 1e-6)


def test_a_file_is_downloaded_once(site):
    (site / "zip.test.gz").write_bytes(PACKED)
    assert_is_the_sample(*datasets.usps("test"))
    (site / "zip.test.gz").unlink()
    assert_is_the_sample(*datasets.usps("test"))


def test_a_download_with_the_wrong_checksum_is_not_kept(site, folder):
    (site / "zip.test.gz").write_bytes(PACKED[:-1])
    with pytest.raises(FileNotFoundError, match="SHA256"):
        datasets.usps("test")
    assert list((folder / "usps").iterdir()) == []


def test_a_failed_download_says_which_file_to_put_where(site, folder):
    with pytest.raises(FileNotFoundError, match=r"Get it from http://127\S+/zip.test.gz") as caught:
        datasets.usps("test")
    assert f"put it at {folder / 'usps' / 'zip.test.gz'}" in str(caught.value)


def test_without_scipy_the_error_says_to_install_it(folder, monkeypatch):
    (folder / "usps").mkdir(parents=True, exist_ok=True)
    (folder / "usps" / "usps_all.mat").touch()
    monkeypatch.setitem(sys.modules, "scipy.io.matlab", None)
    with pytest.raises(ImportError, match="pip install scipy"):
        datasets.usps_roweis()


def test_without_pooch_the_error_says_to_install_it(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "pooch", None)
    with pytest.raises(FileNotFoundError, match="pip install pooch"):
        datasets.usps("test")


@pytest.mark.parametrize(
    "text", [LINES, LINES.replace("\n", "\r\n"), "\ufeff" + LINES + "\n"], ids=["lf", "crlf", "bom"]
)
def test_an_unpacked_copy_reads_the_same(site, folder, text):
    (folder / "usps/zip.test").write_bytes(text.encode())
    assert_is_the_sample(*datasets.usps("test"))


@pytest.mark.parametrize(
    "content",
    [PACKED[:-9], b"<html>", *(gzip.compress(text.encode()) for text in (LINES[:-20], LINES.replace("0.25", "255")))],
    ids=["truncated", "a web page", "a short line", "other pixels"],
)
def test_a_damaged_file_is_named(site, folder, content):
    (folder / "usps/zip.test.gz").write_bytes(content)
    with pytest.raises(ValueError, match="zip.test.gz is damaged.*Delete it"):
        datasets.usps("test")


def test_unpacked_idx_files_are_read_and_checked(folder):
    idx = lambda shape, data: bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes() + bytes(data)
    (folder / "mnist/t10k-images-idx3-ubyte").write_bytes(idx([2, 1, 2], [0, 255, 255, 0]))
    labels = folder / "mnist/t10k-labels-idx1-ubyte"
    labels.write_bytes(idx([2], [4, 9]))
    np.testing.assert_equal(datasets.mnist("test"), ([[0, 1], [1, 0]], [4, 9]))
    for content, message in [(idx([2], [4]), "damaged"), (idx([1], [4]), r"labels of shape \(1,\)")]:
        labels.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            datasets.mnist("test")


@pytest.mark.parametrize("make", [datasets.moons, datasets.circles, datasets.spirals, datasets.xor])
def test_generated_data_is_balanced_and_repeatable(make):
    X, y = make(101, seed=3)
    assert (X.shape, X.dtype, sorted(np.bincount(y))) == ((101, 2), np.float32, [50, 51])
    np.testing.assert_equal(make(101, seed=3), (X, y))
    tn.seed(0)
    first, second = make(), make()
    tn.seed(0)
    np.testing.assert_equal(make(), first)
    assert not np.array_equal(first[0], second[0])


def test_generated_points_lie_on_their_curves():
    X, y = datasets.circles(noise=0, seed=0)
    np.testing.assert_allclose(np.hypot(*X.T), np.where(y, 0.5, 1), rtol=1e-6)
    X, y = datasets.moons(noise=0, seed=0)
    np.testing.assert_allclose(np.hypot(*(X - np.outer(2 * y - 1, [0.5, 0.25])).T), 1, rtol=1e-6)
    X, y = datasets.xor(noise=0, seed=0)
    np.testing.assert_array_equal(X.prod(axis=1), 1 - 2 * y)
    X, y = datasets.spirals(noise=0, seed=0, classes=3)
    turns = np.arctan2(X[:, 1], X[:, 0]) / (2 * np.pi) - (np.hypot(*X.T) - 0.1) / 0.6 - y / 3
    np.testing.assert_allclose(turns, turns.round(), atol=1e-5)


def test_bad_arguments_are_named():
    for call, message in [
        (lambda: datasets.usps("valid"), "'train' or 'test'"),
        (lambda: datasets.fetch("iris"), "names/names.txt"),
        (lambda: datasets.moons(0), "1 or more"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
