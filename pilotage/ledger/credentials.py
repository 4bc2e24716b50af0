"""A run's own certificates. Slow to import, so only a run's creation does."""

from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

# Valid whatever a node's clock says. RFC 5280 gives the second date for "never expires".
_FROM = datetime(1970, 1, 1, tzinfo=UTC)
_UNTIL = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


def issue(run_id: str) -> tuple[bytes, bytes]:
    """The dispatcher's key file and its peers'. The authority's key is not kept."""
    signer = ec.generate_private_key(ec.SECP256R1())

    def name(role: str) -> x509.Name:
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"{run_id} {role}")])

    def certify(role: str, key: ec.EllipticCurvePrivateKey, use: x509.ExtensionType) -> bytes:
        return (
            x509.CertificateBuilder()
            .issuer_name(name("authority"))
            .subject_name(name(role))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(_FROM)
            .not_valid_after(_UNTIL)
            .add_extension(use, critical=True)
            .sign(signer, SHA256())
            .public_bytes(Encoding.PEM)
        )

    authority = certify("authority", signer, x509.BasicConstraints(ca=True, path_length=0))

    def key_file(role: str, purpose: x509.ObjectIdentifier) -> bytes:
        key = ec.generate_private_key(ec.SECP256R1())
        secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        return secret + certify(role, key, x509.ExtendedKeyUsage([purpose])) + authority

    # One purpose each, so that a key which travels to the nodes cannot pose as the dispatcher.
    server, client = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH
    return key_file("dispatcher", server), key_file("peer", client)
