import hashlib
import io
import os
import pickle
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import numpy as np
import pytest

from imaging.chest import (
    LABELS,
    ChestReading,
    backend_version,
    load_backend,
    read_chest,
    read_chests,
    weights,
)
from imaging.chest.checkpoint import read_tensors
from imaging.errors import BackendUnavailable, Refused
from tests.imaging.radiographs import dicom, drawn_chest, stored, torchxrayvision, write_densenet

pytestmark = pytest.mark.imaging

VARIANTS = [{}, {"heart": 1.4, "seed": 1}, {"effusion": True, "seed": 2}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    write_densenet(
        folder, [drawn_chest(224, **variant) ** (0.6 + n / 2) for n, variant in enumerate(VARIANTS)]
    )
    return folder


@pytest.fixture(scope="module")
def backend(folder):
    return load_backend("torchxrayvision", folder, download=False)


@pytest.fixture(scope="module")
def stock(folder):
    assert (folder / weights.DENSENET_URL.rsplit("/", 1)[1]).exists(), "or the library would download it"
    assert torchxrayvision().models.model_urls[weights.DENSENET]["weights_url"] == weights.DENSENET_URL
    return torchxrayvision().models.DenseNet(weights=weights.DENSENET, cache_dir=str(folder))


@pytest.fixture
def server():
    """Redirects, as a release host does, and then serves its `body`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(302 if self.path == "/release" else server.status)
            self.send_header("Location", "/asset")
            body = b"" if self.path == "/release" else server.body
            self.send_header("Content-Length", str(len(body) + (server.missing if body else 0)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/release"
        server.requests, server.status, server.missing, server.body = 0, 200, 0, saved({})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def saved(thing, zipped=False):
    import torch

    torch.save(thing, data := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return data.getvalue()


def fetch(folder, url, **options):
    options = {"download": True, "sha256": None} | options
    return weights.densenet_weights(folder, url=url, validate=read_tensors, **options)


def test_scores_agree_with_the_stock_pipeline(backend, stock, tmp_path):
    import torch

    xrv, found = torchxrayvision(), []
    for variant in VARIANTS:
        (path := tmp_path / "chest.dcm").write_bytes(dicom(stored(drawn_chest(1100, **variant)[:, 38:-38])))
        square = xrv.datasets.XRayCenterCrop()(xrv.utils.read_xray_dcm(path)[None])
        with torch.no_grad():
            outputs = stock(torch.from_numpy(xrv.datasets.XRayResizer(224)(square))[None])[0].tolist()
        wanted = dict(zip(stock.pathologies, outputs, strict=True))
        found.append(read_chest(path.read_bytes(), backend).scores)
        assert found[-1] == pytest.approx({label: wanted[label] for label in LABELS}, abs=0.01)
    assert found[0] != pytest.approx(found[2], abs=0.05)


def test_operating_points_are_the_published_precise_ones_on_the_scale_of_the_scores(backend, stock):
    import torch

    models = torchxrayvision().models
    points = models.op_norm(torch.tensor([models.model_urls["all"]["ppv80_thres"]]), stock.op_threshs)[0]
    wanted = dict(zip(stock.pathologies, points.tolist(), strict=True))
    assert backend.operating_points == pytest.approx({label: wanted[label] for label in LABELS}, abs=1e-6)


def test_a_batch_on_torch_gives_the_same_results_in_order(backend, folder):
    files = [dicom(stored(drawn_chest(**variant))) for variant in VARIANTS]
    on_torch = load_backend("torchxrayvision", folder, download=False, device="cpu")
    first, leg, *rest = read_chests([files[0], dicom(BodyPartExamined="LEG"), *files[1:]], on_torch, batch=3)
    assert isinstance(leg, Refused)
    for reading, file in zip([first, *rest], files, strict=True):
        assert reading.scores == pytest.approx(read_chest(file, backend).scores, abs=1e-3)


def test_a_reading_names_its_weights_and_has_a_heat_map_for_each_flag(backend, folder):
    from PIL import Image

    reading = read_chest(dicom(), backend)
    digest = hashlib.sha256((folder / weights.DENSENET_FILE).read_bytes()).hexdigest()
    assert (reading.backend, reading.version) == ("torchxrayvision", digest)
    assert (reading.calibrated, reading.weak) == (False, False)
    assert backend_version("torchxrayvision", sha256=digest.upper()) == digest
    assert 0 < len(reading.flagged) < len(LABELS)
    assert list(reading.heat_maps) == reading.flagged
    for png in reading.heat_maps.values():
        overlay = Image.open(io.BytesIO(png)).convert("RGBA")
        assert overlay.size == Image.open(io.BytesIO(reading.image)).size
        assert overlay.getchannel("A").getextrema() == (0, 140)
    assert msgspec.json.decode(msgspec.json.encode(reading), type=ChestReading) == reading


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("whole", [False, True])
def test_both_of_torchs_formats_are_read(zipped, whole):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Sequential(torch.nn.BatchNorm2d(2)))
    model[0].weight = torch.nn.Parameter(torch.arange(8.0)[2:].reshape(3, 2).T)
    found = read_tensors(saved(model if whole else model.state_dict(), zipped))
    assert found.keys() == model.state_dict().keys()
    for name, tensor in model.state_dict().items():
        np.testing.assert_array_equal(found[name], tensor)


@pytest.mark.parametrize("zipped", [False, True])
def test_nothing_in_a_weights_file_is_run(zipped, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / weights.DENSENET_FILE).write_bytes(saved({"x": MakesAFolder()}, zipped))
    with pytest.raises(BackendUnavailable, match="not those of densenet121"):
        load_backend("torchxrayvision", tmp_path, download=False)
    with pytest.raises(ValueError, match="not a PyTorch"):
        read_tensors(pickle.dumps(MakesAFolder()))
    assert not (tmp_path / "ran").exists()


def test_a_weights_file_that_is_cut_short_is_not_used(folder, tmp_path):
    (tmp_path / weights.DENSENET_FILE).write_bytes((folder / weights.DENSENET_FILE).read_bytes()[:-100])
    with pytest.raises(BackendUnavailable, match="cut short"):
        load_backend("torchxrayvision", tmp_path, download=False)


def test_weights_are_downloaded_once_and_their_hash_recorded(server, tmp_path):
    digest = hashlib.sha256(server.body).hexdigest()
    assert fetch(tmp_path / "new", server.url) == fetch(tmp_path / "new", server.url) == (server.body, digest)
    assert server.requests == 2
    assert (tmp_path / "new" / f"{weights.DENSENET_FILE}.sha256").read_text().split()[0] == digest


def test_weights_that_changed_since_first_use_need_a_pin(server, tmp_path):
    fetch(tmp_path, server.url)
    (tmp_path / weights.DENSENET_FILE).write_bytes(other := saved({"other": 1}))
    with pytest.raises(BackendUnavailable, match="changed since first use"):
        fetch(tmp_path, server.url)
    assert fetch(tmp_path, server.url, sha256=hashlib.sha256(other).hexdigest())[0] == other


@pytest.mark.parametrize(
    ("reply", "pin", "reason"),
    [
        ({"status": 404}, None, "HTTP 404"),
        ({"missing": 10}, None, "could not be downloaded"),
        ({"body": b"<html>Please sign in</html>"}, None, "not a PyTorch"),
        ({}, "0" * 64, "not the pinned"),
    ],
)
def test_a_bad_download_leaves_nothing_behind(server, tmp_path, reply, pin, reason):
    vars(server).update(reply)
    with pytest.raises(BackendUnavailable, match=reason):
        load_backend("torchxrayvision", tmp_path / "new", url=server.url, sha256=pin)
    assert list((tmp_path / "new").iterdir()) == []


def test_with_no_network_the_error_says_where_to_put_the_file(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(BackendUnavailable, match=f"Save http.* in {tmp_path}"):
            fetch(tmp_path, f"http://127.0.0.1:{closed.getsockname()[1]}/")


def test_with_downloading_off_no_request_is_made(server, tmp_path):
    with pytest.raises(BackendUnavailable, match="missing"):
        load_backend("torchxrayvision", tmp_path, url=server.url, download=False)
    assert server.requests == 0


def test_reading_a_chest_leaves_the_threads_arithmetic_as_it_was(backend):
    read_chest(dicom(stored(drawn_chest(224))), backend)
    assert sys.float_info.min / 2 > 0
