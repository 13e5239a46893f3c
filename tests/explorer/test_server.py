"""The explorer's guards, and models without some of the presets' parts."""

import io
import re
import socket
import time

import pytest
from PIL import Image
from support.generators import create_small_model, write_image_directory

import interlingual_grounding as ig
from interlingual_grounding import limits
from interlingual_grounding.explorer import create_app


@pytest.fixture
def client():
    return create_app(create_small_model()).test_client()


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, 200),
        ({"Host": "rebound.example"}, 400),
        ({"Origin": "http://localhost"}, 200),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
    ],
)
def test_other_hosts_and_sites_are_refused(client, headers, expected):
    assert client.get("/lists", headers=headers).status_code == expected


def test_large_upload_is_refused(client):
    response = client.post("/lists", data={"file": (io.BytesIO(bytes(limits.UPLOAD_BYTES + 1)), "list.csv")})
    assert response.status_code == 413
    assert "command line" in response.text


def test_model_without_visual_vectors_is_served():
    model = create_small_model()
    language = model.languages[0]
    text = create_app(model).test_client().get("/", query_string={"word": model[language].words[0]}).text
    assert "Grounded neighbors" in text
    assert "Appearance" not in text


def test_error_names_no_temporary_directory(client):
    form = {"task": "similarity", "language": "en", "file": (io.BytesIO(b"a,b,c\nd,e,f\n"), "../../list.csv")}
    assert re.search(r'role="alert">upload\.csv, line 1', client.post("/lists", data=form).text)


def test_gallery_without_directory_names_option(client):
    assert "--image-directory" in client.get("/photos").text


def test_link_to_file_outside_directory_is_not_served(mock_hub, tmp_path):
    directory = write_image_directory(tmp_path / "photos", 1)
    Image.new("RGB", (8, 8)).save(tmp_path / "private.jpg")
    (directory / "link.jpg").symlink_to(tmp_path / "private.jpg")
    client = create_app(ig.load("en"), directory).test_client()
    while client.get("/photos/progress").json["is_indexing"]:
        time.sleep(0.05)
    addresses = [*re.findall(r'<img src="(.*?)"', client.get("/photos").text), "/photos/..%2Fprivate.jpg"]
    assert [client.get(address).status_code for address in addresses] == [200, 404, 404]


def test_server_listens_only_on_loopback_address(url):
    assert url.startswith("http://127.0.0.1:")
    with socket.socket() as other:  # this would fail if the server listened on all addresses
        other.bind(("127.0.0.2", int(url.rstrip("/").rpartition(":")[2])))


def test_busy_port_is_named(run_cli):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "Choose another --port" in run_cli("serve", "en", "--port", listener.getsockname()[1], fails=True)
