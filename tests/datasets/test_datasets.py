import re
import socket
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from credibly import datasets
from credibly.errors import ModelError

DOWNLOADS = {"spacebar": "spacebar", "recall": "recall", "kidiq_work": "kidiq"}


@pytest.fixture
def home(monkeypatch, tmp_path):
    """Move the downloads' home to a loopback port, and their cache to an empty folder."""
    monkeypatch.setenv("CREDIBLY_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def move(port):
        for name in DOWNLOADS:
            example = datasets._catalogue()[name]
            url = f"http://127.0.0.1:{port}/{example.url.rpartition('/')[2]}"
            monkeypatch.setitem(datasets._catalogue(), name, replace(example, url=url))

    return move


@pytest.fixture
def serve(home):
    servers = []

    def serve(folder):
        server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        home(server.server_port)

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def test_every_example_has_credit_and_the_bundled_ones_are_whole():
    info = datasets.info()
    assert info.drop(columns="bundled").map(len).gt(0).all(axis=None)
    assert set(info.index[~info["bundled"]]) == set(DOWNLOADS)
    for name in info.index[info["bundled"]]:
        assert datasets.load(name).isna().sum().sum() == {"airquality": 44}.get(name, 0)


def test_every_bundled_file_is_listed_and_its_licence_has_its_text():
    bundled = datasets.info().query("bundled")
    files = (Path(datasets.__file__).parent / "files").glob("*.csv")
    assert {file.stem for file in files} == set(bundled.index)
    for licence in set(" OR ".join(bundled["licence"]).split(" OR ")):
        name = re.sub("-(only|or-later)$", "", licence)
        text = (Path(__file__).parents[2] / "LICENSES" / f"{name}.txt").read_text()
        assert re.search(rf" {name.partition('-')[2].removesuffix('.0')}\b", text[:200])


def test_published_figures():
    kids = datasets.load("kidiq")
    assert np.polyfit(kids.mom_iq, kids.kid_score, 1) == pytest.approx([0.61, 25.8], abs=0.005)
    assert datasets.load("radon").county.nunique() == 85
    assert datasets.load("lexical")[["subject", "item"]].nunique().tolist() == [25, 300]
    assert datasets.load("veteran").censored.sum() == 9
    satisfaction = datasets.load("housing").Sat
    assert (len(satisfaction), satisfaction.min(), satisfaction.max()) == (1681, "Low", "High")


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(ModelError, match="Did you mean 'UScrime'"):
        datasets.load("uscrime")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", DOWNLOADS)
def test_a_download_is_right_and_is_kept(shared, serve, home, closed_port, name):
    serve(shared.root / "data" / "origin")
    assert_frame_equal(datasets.load(name), shared.csv(DOWNLOADS[name]))
    home(closed_port)
    assert_frame_equal(datasets.load(name), shared.csv(DOWNLOADS[name]))


def test_offline_the_error_says_which_file_goes_where(home, closed_port, tmp_path):
    home(closed_port)
    with pytest.raises(ModelError, match="CREDIBLY_DATA") as error:
        datasets.load("recall")
    assert str(tmp_path / "cache" / "df_recall.rda") in str(error.value)


def test_a_changed_download_is_refused_and_not_kept(serve, tmp_path):
    (tmp_path / "kidiq.csv").write_text("x\n1\n")
    serve(tmp_path)
    with pytest.raises(ModelError, match="not the published file"):
        datasets.load("kidiq_work")
    assert not list((tmp_path / "cache").iterdir())


def test_the_users_own_file_is_never_overwritten(shared, serve, tmp_path):
    serve(shared.root / "data" / "origin")
    (own := tmp_path / "cache" / "kidiq.csv").parent.mkdir()
    own.write_text("mine")
    with pytest.raises(ModelError, match="hash differs"):
        datasets.load("kidiq_work")
    assert own.read_text() == "mine"
