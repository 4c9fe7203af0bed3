"""The connections that enforce timeouts still verify certificates and stay open."""

import shutil
import ssl
import subprocess

import pytest

from agent_sdk_core import Http, ServiceError
from tests.support.proxy import Reply


@pytest.fixture
def certificate(node, tmp_path):
    """Makes `node` serve TLS, and returns the path of its self-signed certificate."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    key_path, certificate_path = tmp_path / "key.pem", tmp_path / "certificate.pem"
    arguments = (
        "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(
        ["openssl", *arguments.split(), "-keyout", key_path, "-out", certificate_path],
        check=True,
        capture_output=True,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path, key_path)
    accept = node.get_request

    def accept_tls():
        connection, address = accept()
        return context.wrap_socket(connection, server_side=True), address

    node.get_request, node.url = accept_tls, node.url.replace("http", "https")
    return certificate_path


def test_large_bodies_share_one_tls_connection(node, certificate, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    node.inject(lambda request: Reply(request.body), times=None)
    http, body = Http(offline=False), b"1234567" * 150_000
    assert [http.request("POST", node.url, body=body).body == body for _ in range(3)] == [True] * 3
    assert len(node.connections) == 1


@pytest.mark.usefixtures("certificate")
def test_untrusted_certificate_is_refused(node):
    with pytest.raises(ServiceError, match="SSLError"):
        Http(offline=False).request("POST", node.url, body=b"secret")
    assert node.requests == []
