"""The entries of `sandbox.hosts`: reading one, and whether it covers a destination. Nothing here connects."""

import re
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple

PRESETS = ("python", "node")
_ENTRY = re.compile(r"(?:\[(?P<bracketed>[0-9a-f:.]+)\]|(?P<name>[^:]+))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"\*|(\*\.)?([a-z0-9_-]{1,63}\.){0,30}[a-z0-9_-]{1,63}")
# These belong to no network of a person's own, and some gateways hand them out for public names.
_FOR_DOCUMENTATION = ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24")
_HOLDS_IPV4 = ("::ffff:0:0/96", "64:ff9b::/96")


class Host(NamedTuple):
    name: str  # or an address, or a pattern that starts with `*`
    port: int | None = None  # None stands for every port

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    @property
    def is_loopback(self) -> bool:
        return self.name in ("localhost", "127.0.0.1", "::1")

    def covers(self, wanted: "Host") -> bool:
        """A pattern never covers a private address, which needs an entry of its own."""
        if self.port not in (None, wanted.port):
            return False
        if not self.name.startswith("*"):
            return self.name == wanted.name or (self.is_loopback and wanted.is_loopback)
        if address_of(wanted.name) or wanted.is_loopback:
            return self.name == "*" and not wanted.is_loopback and not is_private(wanted.name)
        return wanted.name.endswith(self.name[1:])


def address_of(name: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(name)
    return None


def is_private(name: str) -> bool:
    """Whether an address leads to this machine or its own network, in whichever way it is written."""
    address = ip_address(name)
    if isinstance(address, IPv6Address):
        if any(address in ip_network(each) for each in _HOLDS_IPV4):
            address = IPv4Address(int(address) & 0xFFFFFFFF)
        elif address.sixtofour:
            address = address.sixtofour
        elif address.is_site_local:
            return True
    if any(address in ip_network(each) for each in _FOR_DOCUMENTATION):
        return False
    return not address.is_global or address.is_multicast or address.is_reserved


def read_host(entry: str) -> Host:
    """Raises ValueError, with what to write instead."""
    text = entry.strip().lower()
    if address := address_of(text):
        text = str(Host(str(address)))
    if "/" in text or "@" in text or not (found := _ENTRY.fullmatch(text)):
        raise ValueError("Write a name such as example.com, *.example.com or example.com:8443, and no URL.")
    name, port = (found["bracketed"] or found["name"]).removesuffix("."), found["port"]
    if address := address_of(name):
        name = str(address)
    else:
        with suppress(UnicodeError):
            name = name.encode("idna").decode()
        if not _NAME.fullmatch(name):
            raise ValueError("A name has letters, digits, dots and hyphens, and may start with `*.`.")
    if port and not 0 < int(port) < 2**16:
        raise ValueError("A port is between 1 and 65535.")
    host = Host(name, int(port) if port else None)
    if host.is_loopback and not port:
        raise ValueError(f"Name the port too, as in {Host(name, 5432)}.")
    return host


def covered(wanted: Host, hosts: Iterable[Host]) -> bool:
    return any(host.covers(wanted) for host in hosts)
