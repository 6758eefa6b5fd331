"""Who may call a port that Shoal opens."""

import base64
import contextlib
import hmac
import ipaddress
import socket

from shoal.core.errors import ShoalError


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def check_address(host: str, token: str) -> None:
    if not (is_loopback(host) or token):
        raise ShoalError(f"'{host}' can be reached from other machines: set SHOAL_TOKEN to a secret, or use 127.0.0.1")


def is_authorised(header: str, token: str) -> bool:
    """The token comes as a bearer token, or as the password of clients that can only put one in a URL."""
    scheme, _, given = header.encode(errors="replace").partition(b" ")
    if scheme.lower() == b"basic":
        with contextlib.suppress(ValueError):
            scheme, given = b"bearer", base64.b64decode(given).partition(b":")[2]
    return not token or (scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token.encode()))


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, OverflowError) as error:
        raise ShoalError(f"port {port} of {host} cannot be opened ({error!s:.40}): choose another") from None


def free_port(host: str, port: int) -> int:
    """That port, or for 0 any, if it is free now."""
    with listen(host, port) as held:
        return int(held.getsockname()[1])
