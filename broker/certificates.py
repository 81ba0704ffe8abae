"""A site's certificate authority, for TLS between agents and the broker."""

import contextlib
import ipaddress
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

VALID_FROM = datetime(2020, 1, 1, tzinfo=UTC)  # A Raspberry Pi has no clock battery, and may wake up in the past.
AUTHORITY_DAYS = 30 * 365
CERTIFICATE_DAYS = 2 * 365
PEM = serialization.Encoding.PEM


def new_key() -> tuple[str, str]:
    """A private key and its public key, as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private.decode(), as_pem(key.public_key())


def as_pem(key: CertificatePublicKeyTypes) -> str:
    return key.public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def read_public_key(pem: str) -> ec.EllipticCurvePublicKey:
    with contextlib.suppress(UnsupportedAlgorithm):
        if isinstance(key := serialization.load_pem_public_key(pem.encode()), ec.EllipticCurvePublicKey):
            return key
    raise ValueError("the public key must be an elliptic-curve key")


def only_certificates(pem: str) -> str:
    """Leaves out whatever else a PEM file holds, such as a private key."""
    blocks = re.findall(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----", pem, re.ASCII)
    return "".join(f"{block}\n" for block in blocks)


def expiry(certificate: str) -> datetime:
    return x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc


def serial(certificate: str) -> int:
    return x509.load_pem_x509_certificate(certificate.encode()).serial_number


def public_key(certificate: str) -> str:
    return as_pem(x509.load_pem_x509_certificate(certificate.encode()).public_key())


def revoked_serials(revocation_list: str) -> set[int]:
    return {revoked.serial_number for revoked in x509.load_pem_x509_crl(revocation_list.encode())}


def common_name(certificate: str) -> str:
    names = x509.load_pem_x509_certificate(certificate.encode()).subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return str(names[0].value) if names else ""


def names_host(certificate: str, host: str) -> bool:
    return str(_host(host).value) in hosts(certificate)


def hosts(certificate: str) -> list[str]:
    extensions = (each.value for each in x509.load_pem_x509_certificate(certificate.encode()).extensions)
    return [str(name.value) for names in extensions if isinstance(names, x509.SubjectAlternativeName) for name in names]


def is_issued_by(certificate: str, authority: str) -> bool:
    try:
        issuer = x509.load_pem_x509_certificate(authority.encode())
        x509.load_pem_x509_certificate(certificate.encode()).verify_directly_issued_by(issuer)
    except ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion:
        return False
    return True


def renews(fresh: str, old: str, authority: str) -> bool:
    """Whether the authority has issued a certificate that differs from the old one only in lasting longer."""
    return is_issued_by(fresh, authority) and _subject(fresh) == _subject(old) and expiry(fresh) > expiry(old)


def _subject(certificate: str) -> tuple[str, str, list[str]]:
    return common_name(certificate), public_key(certificate), hosts(certificate)


class Authority:
    def __init__(self, key: str, certificate: str) -> None:
        self.key, self.certificate = key, certificate
        self._key = _private(key)
        self._name = x509.load_pem_x509_certificate(certificate.encode()).subject

    @classmethod
    def create(cls, name: str) -> Self:
        private, _ = new_key()
        key = _private(private)
        # It may sign certificates and CRLs.
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        builder = _builder(_named(name), _named(name), key.public_key(), AUTHORITY_DAYS)
        builder = builder.add_extension(x509.BasicConstraints(True, 0), True).add_extension(usage, True)
        return cls(private, builder.sign(key, hashes.SHA256()).public_bytes(PEM).decode())

    def issue(self, name: str, public_key: str, days: int = CERTIFICATE_DAYS, hosts: Iterable[str] = ()) -> str:
        """A client's certificate, or a broker's if `hosts` gives its names and addresses."""
        key = read_public_key(public_key)
        names = [_host(host) for host in dict.fromkeys(hosts)]
        purpose = ExtendedKeyUsageOID.SERVER_AUTH if names else ExtendedKeyUsageOID.CLIENT_AUTH
        builder = (
            _builder(_named(name), self._name, key, days)
            .add_extension(x509.BasicConstraints(False, None), True)
            .add_extension(x509.ExtendedKeyUsage([purpose]), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
        )
        if names:
            builder = builder.add_extension(x509.SubjectAlternativeName(names), False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM).decode()

    def revocation_list(self, serials: Iterable[int]) -> str:
        revoked = [x509.RevokedCertificateBuilder(serial, VALID_FROM).build() for serial in serials]
        until = datetime.now(UTC) + timedelta(AUTHORITY_DAYS)
        builder = x509.CertificateRevocationListBuilder(self._name, VALID_FROM, until, [], revoked)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM).decode()


def _private(pem: str) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(pem.encode(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePublicKey, days: int
) -> x509.CertificateBuilder:
    until = datetime.now(UTC) + timedelta(days)
    builder = x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number(), VALID_FROM, until)
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), False)


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())
