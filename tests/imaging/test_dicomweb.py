import gzip
import itertools
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imaging.dicomweb import Archive, ArchiveDown, split_multipart
from imaging.errors import Refused
from imaging.header import read_header
from tests.radiographs import chest_dicom, new_uid, store
from tests.servers.programs import free_port
from tests.servers.scripted_dicomweb import MULTIPART, multipart

STUDY = "2.25.7"


def files_from(url, study=STUDY, series=(), **options):
    with Archive(url, **options) as visit:
        return [instance.fetch() for instance in visit.instances(study, series)]


def two_files(study=STUDY):
    return [chest_dicom(study_uid=study, real=False, ViewPosition=view) for view in ("PA", "LL")]


def paths(archive):
    return [path for path, _ in archive.requests]


@given(
    st.lists(st.lists(st.sampled_from([b"\r", b"\n", b"\r\n", b"--", b"\0", b"--b0undaryx"])).map(b"".join))
)
def test_parts_come_out_byte_for_byte_whatever_they_hold(files):
    assert split_multipart(MULTIPART, multipart(*files)) == files


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("multipart/related; type=application/dicom; boundary=B", b"--B\r\nA: b\r\n\r\nfile\r\r\n--B--"),
        ('Multipart/Related; Boundary="a;b=c"', b"\r\n--a;b=c\r\nA: b\r\n\r\nfile\r\r\n--a;b=c--\r\n"),
        ("multipart/related; boundary=B", b"preamble\r\n--B \r\n\r\nfile\r\r\n--B--\r\nepilogue"),
        ("multipart/related; boundary=B", b"--B\nA: b\n\nfile\r\n--B--\n"),
        ("application/dicom", b"file\r"),
    ],
)
def test_every_framing_gives_the_same_file(content_type, body):
    assert split_multipart(content_type, body) == [b"file\r"]


def test_an_answer_cut_anywhere_before_its_closing_boundary_is_refused():
    body = multipart(b"one", b"two")
    for length in range(len(body) - 2):
        with pytest.raises(Refused, match=r"cut short|not DICOM"):
            split_multipart(MULTIPART, body[:length])


@pytest.mark.imaging
def test_a_strict_server_gives_two_exact_files_from_parts_that_each_have_headers(archive):
    """It wants transfer-syntax outside the quoted type, and offers only the whole study."""
    files = two_files()

    def strict(request):
        if request.headers["Accept"] != 'multipart/related; type="application/dicom"; transfer-syntax=*':
            return 406, {}, b""
        return (200, {"Content-Type": MULTIPART}, multipart(*files))

    archive.script = strict
    assert files_from(archive.url) == files


@pytest.mark.imaging
def test_no_pixels_move_until_an_instance_is_fetched(archive):
    archive.files = two_files()
    first = read_header(archive.files[0])
    with Archive(archive.url) as visit:
        [instance] = visit.instances(STUDY, [first.series_uid])
        assert instance.header == first
        series = f"/studies/{STUDY}/series/{first.series_uid}"
        assert paths(archive) == [f"{series}/metadata"]
        assert instance.fetch() == archive.files[0]
    assert paths(archive)[1:] == [f"{series}/instances/{first.instance_uid}"]


@pytest.mark.imaging
@pytest.mark.parametrize("status", [400, 404, 405, 406, 500, 501])
@pytest.mark.parametrize("route", ["metadata", "instances", "series"])
def test_a_route_that_is_not_offered_falls_back_to_a_wider_one(archive, route, status):
    archive.files = two_files()
    archive.script = lambda request: (status, {}, b"") if route in request.path else None
    series = [read_header(file).series_uid for file in archive.files]
    assert files_from(archive.url, series=series) == archive.files
    assert paths(archive).count(f"/studies/{STUDY}") <= 1


@pytest.mark.imaging
@pytest.mark.parametrize("body", [b"<html>", b"[]", b"[{}]", b"{}", b'[{"00080060": 5}]', b"\xff"])
def test_useless_metadata_falls_back_to_the_files(archive, body):
    archive.files = two_files()
    archive.script = lambda request: (200, {}, body) if "metadata" in request.path else None
    assert files_from(archive.url) == archive.files


@pytest.mark.imaging
def test_a_server_that_refuses_any_transfer_syntax_is_asked_for_its_default(archive):
    archive.files = two_files()
    archive.script = lambda request: (406, {}, b"") if "*" in request.headers["Accept"] else None
    assert files_from(archive.url) == archive.files


@pytest.mark.parametrize("uid", ["", "1.2/../3", "1.2?x=1", "1..2", "..", "1.2\n", "١.٢", "1." * 40 + "1"])
def test_a_bad_study_uid_makes_no_request(archive, uid):
    with pytest.raises(Refused, match="no valid DICOM identifier"):
        files_from(archive.url, uid)
    assert archive.requests == []


@pytest.mark.imaging
def test_a_bad_series_uid_stays_out_of_the_url(archive):
    archive.files = two_files()
    assert files_from(archive.url, series=["../x"]) == archive.files
    assert not any("x" in path for path in paths(archive))


@pytest.mark.parametrize(
    ("status", "error", "reason"),
    [
        (401, Refused, "credentials"),
        (403, Refused, "credentials"),
        (404, Refused, "does not have"),
        (204, Refused, "does not have"),
        (400, Refused, "would not send"),
        (200, Refused, "not DICOM"),
        (429, ArchiveDown, "busy"),
        (500, ArchiveDown, "fault"),
        (503, ArchiveDown, "out of service"),
    ],
)
def test_a_status_says_whether_to_try_again(archive, status, error, reason):
    archive.script = lambda request: (status, {"Content-Type": "text/html"}, b"")
    with pytest.raises(error, match=reason):
        files_from(archive.url)


def test_a_redirect_is_not_followed(archive, other_archive):
    archive.script = lambda request: (302, {"Location": other_archive.url + "/studies/1"}, b"")
    with pytest.raises(Refused, match="not followed"):
        files_from(archive.url, token="secret")
    assert other_archive.requests == []


def test_a_proxy_in_the_environment_is_not_used(archive, other_archive, monkeypatch):
    monkeypatch.setenv("http_proxy", other_archive.url.removesuffix("/wado"))
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(Refused, match="does not have"):
        files_from(archive.url)
    assert other_archive.requests == []


def test_a_dead_archive_and_a_dropped_connection_may_be_tried_again(archive):
    archive.script = lambda request: (200, {"Content-Length": 1000}, b"[")
    for url in (f"http://127.0.0.1:{free_port()}", archive.url):
        with pytest.raises(ArchiveDown, match="cannot be reached"):
            files_from(url)


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({"Content-Length": 10**12}, b""),
        ({}, itertools.repeat(bytes(4096))),
        ({"Content-Encoding": "gzip"}, gzip.compress(bytes(10**6))),
    ],
    ids=["declared", "endless", "compressed"],
)
def test_an_answer_over_the_limit_is_refused(archive, headers, body):
    archive.script = lambda request: (200, headers, body)
    with pytest.raises(Refused, match="too large"):
        files_from(archive.url, max_bytes=50_000)


def test_an_answer_that_is_compressed_twice_is_not_unpacked(archive):
    body = gzip.compress(gzip.compress(bytes(10**6)))
    archive.script = lambda request: (200, {"Content-Encoding": "gzip, gzip"}, body)
    with pytest.raises(Refused, match="not DICOM"):
        files_from(archive.url, max_bytes=50_000)


def test_an_answer_that_trickles_ends_at_the_deadline(archive):
    archive.script = lambda request: (200, {}, (time.sleep(0.02) or b" " for _ in itertools.count()))
    with pytest.raises(ArchiveDown, match="too slow"):
        files_from(archive.url, seconds=0.3)


@pytest.mark.imaging
@pytest.mark.server
def test_orthanc_lists_what_the_files_say_and_sends_them_exactly(orthanc):
    study = new_uid()
    foreign = {"SpecificCharacterSet": "ISO_IR 100", "SeriesDescription": "Tórax"}
    files = [*two_files(study), chest_dicom(study_uid=study, **foreign)]
    store(orthanc, *files)
    with Archive(orthanc) as visit:
        listed = {instance.header: instance for instance in visit.instances(study)}
        assert visit._studies == {}, "it fell back to the whole study"
        assert [listed[read_header(file)].fetch() for file in files] == files
        assert {instance.fetch() for instance in visit._whole(f"/studies/{study}")} == set(files)
        with pytest.raises(Refused, match="does not have"):
            visit.instances(new_uid())
