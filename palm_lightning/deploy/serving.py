"""Starting the app: open on loopback, and behind a token and TLS anywhere else."""

import ipaddress
import secrets
import socket
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import uvicorn
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from palm_lightning.deploy.app import create_app
from palm_lightning.deploy.decisions import PalmVerifier
from palm_lightning.errors import InputError


def serve(
    palms: PalmVerifier, host: str, port: int, token: str | None, certificate: Path | None, key: Path | None
) -> None:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Can't listen on {host}, port {port} ({error}). Choose another `host` or `port`.") from error
    # Or the body of each answer would wait 40 ms for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    bound, port = listener.getsockname()[:2]
    address, lines = ipaddress.ip_address(bound), []
    shown = socket.gethostname() if address.is_unspecified else f"[{host}]" if ":" in host else host
    if not address.is_loopback:
        token = token or secrets.token_urlsafe(24)
    with tempfile.TemporaryDirectory() as private:
        if not address.is_loopback and not certificate:
            certificate = Path(private, "server.pem")
            fingerprint = write_self_signed(certificate, shown)
            lines.append(f"The certificate is self-signed, so the browser will ask. Its SHA-256 is {fingerprint}.")
        config = uvicorn.Config(
            create_app(palms, token, host),
            ssl_certfile=certificate,
            ssl_keyfile=key,
            log_level="warning",
            proxy_headers=False,  # or a client could choose its own address, and escape the rate limit
            ws="none",
            limit_concurrency=1000,  # each waiting connection holds a buffer
        )
        try:
            config.load()
        except ssl.SSLError as error:
            raise InputError(f"{certificate} and its key are not a usable PEM pair ({error}).") from error
    # After the #, the token stays out of requests' addresses and of logs.
    lines.insert(0, f"Open {'https' if certificate else 'http'}://{shown}:{port}/{f'#{token}' if token else ''}")
    if address.is_unspecified:
        lines.append(f"If the phone doesn't know {shown}, use this machine's address on the network instead.")
    lines.append(f"Palms are enrolled in {palms.gallery.path}.")
    lines += filter(
        None, [palms.bundle.warning, "There is no liveness detection: a picture of an enrolled palm is accepted."]
    )
    print("\n".join(lines), flush=True)
    uvicorn.Server(config).run([listener])


def write_self_signed(path: Path, host: str) -> str:
    """A certificate and its key in one file. Returns the fingerprint."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "palm_lightning")])
    try:
        subject: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        subject = x509.DNSName(host)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(365)
    )
    extensions = (
        x509.SubjectAlternativeName([subject]),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),  # which Apple's devices require
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    certificate = builder.sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    path.write_bytes(
        certificate.public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return certificate.fingerprint(hashes.SHA256()).hex(":")
