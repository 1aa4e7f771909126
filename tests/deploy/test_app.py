"""The HTTP API of a real server."""

import base64
import io
import json
import shutil
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from cryptography import x509
from helpers import finish, hands, save_image, start, wait_for
from openapi_spec_validator import validate
from PIL import Image

from palm_lightning.deploy import Bundle
from palm_lightning.deploy.gallery import Gallery
from palm_lightning.deploy.guards import MAX_UPLOAD
from palm_lightning.files import write_json


def client(url, **options):
    return httpx.Client(base_url=url, trust_env=False, timeout=120, **options)


def enrolment(name, photos, **fields):
    return {"name": name, "photos": [base64.b64encode(photo.read_bytes()).decode() for photo in photos], **fields}


def test_twenty_clients_and_a_kill_lose_nothing_confirmed_and_enrol_no_palm_twice(serve, tmp_path):
    server = serve()
    photos = [save_image(tmp_path / f"{person}.png", hands(person, 0, 1, closer_than=55)[0][0]) for person in range(32)]

    def enrol(name, person):
        try:
            with client(server.url) as http:
                status = http.post("/api/palms", json=enrolment(name, [photos[person]])).status_code
        except httpx.TransportError:
            return None
        if name.startswith("late"):
            server.process.kill()
        return status

    early, late = ([f"{when}{number}" for number in range(20)] for when in ("early", "late"))
    with ThreadPoolExecutor(20) as pool:
        statuses = dict(zip(early, pool.map(enrol, early, [0] * 9 + [*range(1, 12)])))
        assert sorted(statuses.values()) == [201] * 12 + [409] * 8
        statuses |= dict(zip(late, pool.map(enrol, late, range(12, 32))))
    stored = {row["name"] for row in Gallery("gallery.db").listing()}
    assert {name for name, status in statuses.items() if status == 201} <= stored and None in statuses.values()
    assert len(stored & set(early)) == 12


def test_the_guards(serve, people):
    http, (ana, ben) = client(serve().url), people.values()
    body = enrolment("ana", ana[:3])
    for headers in ({"Origin": "https://example.com"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "example.com:80"}):
        assert http.post("/api/palms", json=body, headers=headers).status_code == 403
    assert http.post("/api/locate", content=bytes(MAX_UPLOAD + 1)).status_code == 413
    assert http.post("/api/locate", content=iter([b"x"])).status_code == 411
    assert "not an image" in http.post("/api/locate", content=b"x").json()["error"]
    for wrong in (b"{", b"[" * 10**5, b"[" + b"[]," * 10**5 + b"[]]", json.dumps(body | {"hand": "third"})):
        response = http.post("/api/palms", content=wrong)
        assert response.status_code == 400 and len(response.text) < 400
    assert http.post("/api/palms", json=enrolment("ana", ana)).status_code == 400
    assert http.post("/api/palms", json=body).status_code == 201

    def verify(photo):
        return http.post("/api/verify", params={"name": "ana"}, content=photo.read_bytes())

    answer = verify(ana[3]).json()
    assert answer["match"] and "score" not in answer and "generated" in answer["warning"]
    with ThreadPoolExecutor(8) as pool:
        assert sorted(response.status_code for response in pool.map(verify, [ben[3]] * 8)) == [200] * 5 + [429] * 3
    waiting = verify(ana[3])
    assert waiting.status_code == 429 and 0 < int(waiting.headers["Retry-After"]) == waiting.json()["retry_after"] <= 60


def test_the_openapi_description_is_valid_and_holds_every_request(serve):
    description = client(serve().url).get("/openapi.json").json()
    validate(description)
    operations = {(method, path): each for path, by in description["paths"].items() for method, each in by.items()}
    assert len(operations) == 7 and "security" not in operations.pop(("get", "/api/health"))
    assert all(each["security"] and ("requestBody" in each) == (key[0] == "post") for key, each in operations.items())


@pytest.mark.parametrize("given", [False, True], ids=["self-signed", "given"])
def test_beyond_loopback_it_needs_tls_and_a_token(serve, people, monkeypatch, given):
    options = ["--host=0.0.0.0"]
    if given:
        making = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out own.pem -subj /CN=palms.test -addext"
        subprocess.run([*making.split(), "subjectAltName=DNS:palms.test"], check=True, capture_output=True)
        options += ["--certificate=own.pem", "--key=key.pem"]
        monkeypatch.setenv("PALM_TOKEN", "a-token-of-my-own-that-is-long-enough")
    server = serve(*options)
    address, token = server.url.split("/#")
    port = int(address.rpartition(":")[2])
    assert address.startswith("https://") and len(token) >= 32 and given == token.startswith("a-token")
    trusted = Path("own.pem").read_text() if given else ssl.get_server_certificate(("127.0.0.1", port))
    if not given:
        certificate = x509.load_pem_x509_certificate(trusted.encode())
        assert (
            certificate.fingerprint(certificate.signature_hash_algorithm).hex(":") in server.process.stdout.readline()
        )
        (usage,) = certificate.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
        assert usage.dotted_string == "1.3.6.1.5.5.7.3.1"  # serverAuth

    http = client(f"https://127.0.0.1:{port}", verify=ssl.create_default_context(cadata=trusted))
    named = {"sni_hostname": "palms.test" if given else socket.gethostname()}
    body = enrolment("ana", people["ana"][:3])
    for headers, status in (
        ({}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": f"Bearer {token}"}, 201),
    ):
        assert http.post("/api/palms", json=body, headers=headers, extensions=named).status_code == status
    assert http.get("/api/health", extensions=named).json() == {"healthy": True}
    for untrusting in (client(f"http://127.0.0.1:{port}"), client(f"https://127.0.0.1:{port}")):
        with pytest.raises(httpx.TransportError):
            untrusting.get("/")


def test_a_running_server_follows_its_files(serve, cli, people, tmp_path):
    cli("export", "starter", "--out=bundle")
    http, manifest = client(serve("--bundle=bundle").url), Bundle("bundle").manifest

    def verify():
        return http.post("/api/verify?name=ana", content=people["ana"][3].read_bytes())

    http.post("/api/palms", json=enrolment("ana", people["ana"][:3]))
    shutil.copy("gallery.db", "backup.db")
    strict = {"calibration": manifest["calibration"] | {"levels": [[1e-4, 0.99]]}}
    for changes, match in ((strict, False), ({}, True), (strict | {"weights": "of another model"}, True)):
        write_json(tmp_path / "bundle/bundle.json", manifest | changes)
        assert verify().json()["match"] == match

    Gallery("other.db", "other weights", create=True).path.replace("gallery.db")
    assert verify().status_code == http.get("/api/health").status_code == 503
    shutil.copy("backup.db", "gallery.db")
    assert verify().json()["match"] and http.get("/api/health").json() == {"healthy": True}


@pytest.mark.parametrize("graph", ["locate", "encode", "score"])
def test_a_damaged_graph_keeps_the_server_from_starting(cli, tmp_path, graph):
    cli("export", "starter", "--out=bundle")
    (tmp_path / f"bundle/{graph}.onnx").write_bytes(b"x")
    output = finish(start("serve", "--bundle=bundle", "--port=0"), status=2, timeout=60)
    assert f"{graph}.onnx is damaged" in output and "Open " not in output


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's record of a process's peak memory")
def test_many_large_uploads_take_bounded_memory(serve):
    server = serve()

    def peak_megabytes():
        return int(Path(f"/proc/{server.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000

    def png(mode, size):
        Image.new(mode, size).save(content := io.BytesIO(), "PNG", compress_level=1)
        return content.getvalue()

    def send(content):
        with client(server.url) as http:
            return http.post("/api/locate", content=content).status_code

    wait_for(lambda: send(b"x") == 400)
    before = peak_megabytes()
    uploads = [png("1", (15500, 15500))] * 3 + [png("RGB", (8000, 6000))] * 4 + [bytes(59_000_000)] * 20
    with ThreadPoolExecutor(len(uploads)) as pool:
        assert list(pool.map(send, uploads)) == [413] * 3 + [422] * 4 + [400] * 20
    assert peak_megabytes() - before < 800
