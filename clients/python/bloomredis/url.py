"""One spelling for each URL, the same as bf_url gives in SQL.

If two different pages got one spelling, one would be lost. So in doubt a URL is left as it is.
"""

import functools
import re
import socket
import stringprep
import unicodedata
from collections.abc import Iterable
from encodings import idna
from urllib.parse import quote_from_bytes, unquote_to_bytes

TRACKING = ("utm_*", "gclid", "fbclid")

DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21}
MAX_LABEL_CHARACTERS = 512

SPACES = "".join(map(chr, range(33)))
SUB_DELIMS = "!$&'()*+,;="
URL = re.compile(r"([a-zA-Z]+)://([^/?#\\]*)(/[^?#\\]*)?(?:\?([^#]*))?(?:#(.*))?", re.DOTALL)
DISPUTED = re.compile(r"[\t\n\r]|%(?![0-9a-fA-F]{2})")
UNRESERVED = re.compile(r"[\w.~-]*", re.ASCII)
HOST = re.compile(rf"[\w.~{SUB_DELIMS}%\x80-\U0010ffff-]+", re.ASCII)
PORT = re.compile(r"0*([0-9]{1,5})")
SORTABLE = re.compile(r"([\w-]+)=[^;?]*", re.ASCII)
ANCHOR = re.compile(r"(?:[\w.~:-]|%[89A-F][0-9A-F])*", re.ASCII)

# What needs a second look in each part: an escape, or a character that the part may not have.
IN_USERINFO, IN_PATH, IN_QUERY, IN_FRAGMENT = (
    re.compile(rf"%[0-9a-fA-F]{{2}}|[^\w.~{SUB_DELIMS}{more}-]", re.ASCII)
    for more in (":", ":@/", ":@/?", ":@/?#"))


def respell(found: re.Match[str]) -> str:
    if len(found[0]) == 1:
        return quote_from_bytes(found[0].encode(), safe="")
    character = chr(int(found[0][1:], 16))
    return character if UNRESERVED.fullmatch(character) else found[0].upper()


def fold_case(character: str) -> str:
    """Python's table of IDNA 2003 follows today's Unicode, which has given more letters a case."""
    folded = stringprep.map_table_b2(character)
    return character if any(map(stringprep.in_table_a1, folded)) else folded


def ascii_label(label: str) -> bytes:
    """IDNA 2003's ToASCII. Raises UnicodeError where that fails."""
    if not label.isascii():
        if len(label) >= MAX_LABEL_CHARACTERS or any(map(stringprep.in_table_a1, label)):
            raise UnicodeError("the label is too long, or is newer than Unicode 3.2")
        idna.nameprep(label)
        label = unicodedata.ucd_3_2_0.normalize(
            "NFKC", "".join(fold_case(each) for each in label if not stringprep.in_table_b1(each)))

        # nameprep() misses this for the letters that it folds out of Unicode 3.2, as in Cherokee.
        if any(map(stringprep.in_table_d1, label)) and any(map(stringprep.in_table_d2, label)):
            raise UnicodeError("the label runs in both directions")
    if not label.isascii():
        if label.startswith("xn--"):
            raise UnicodeError("the label is encoded already")
        label = "xn--" + label.encode("punycode").decode()
    if not 0 < len(label) < 64:
        raise UnicodeError("the label is empty or too long")
    return label.encode()


def international_host(host: str) -> str:
    """As xn-- labels if the standards agree on them, or else escaped."""
    name = unquote_to_bytes(host).lower()
    try:
        text = name.decode()
        if not re.search("[\u00df\u03c2\u200c\u200d]", text):
            *labels, last = re.split("[.\u3002\uff0e\uff61]", text)
            result = b".".join([*map(ascii_label, labels), ascii_label(last) if last else b""])
            if UNRESERVED.fullmatch(result.decode()):
                return result.decode()
    except UnicodeError:
        pass
    return quote_from_bytes(name, safe=SUB_DELIMS)


def normal_host(host: str) -> str | None:
    if HOST.fullmatch(host):
        return host.lower() if host.isascii() and "%" not in host else international_host(host)
    if not (host.startswith("[") and host.endswith("]")):
        return None
    try:
        socket.inet_pton(socket.AF_INET6, host[1:-1])
    except (OSError, ValueError):
        return None
    return host.lower()


def normal_authority(authority: str, usual_port: int) -> str | None:
    userinfo, at, host = authority.rpartition("@")
    port = usual_port
    if ":" in host and not host.endswith("]"):
        host, _, digits = host.rpartition(":")
        if digits:
            number = PORT.fullmatch(digits)
            if not number or (port := int(number[1])) > 65535:
                return None
    name = normal_host(host)
    if name is None:
        return None
    return IN_USERINFO.sub(respell, userinfo) + at + name + f":{port}" * (port != usual_port)


def without_dot_segments(path: str) -> str:
    kept: list[str] = []
    segments = path[1:].split("/")
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)


@functools.lru_cache(maxsize=64)
def tracking_pattern(names: tuple[str, ...]) -> re.Pattern[str]:
    """Matches a whole parameter, unless a ; or ? in it may start another."""
    choices = [re.escape(IN_QUERY.sub(respell, name.removesuffix("*")))
               + "[^=]*" * name.endswith("*") for name in names if "=" not in name]
    return re.compile(f"(?!.*[;?])(?:{'|'.join(['(?!)', *choices])})(?:=.*)?")


def normal_query(query: str, tracking: tuple[str, ...]) -> str:
    unwanted = tracking_pattern(tracking)
    parameters = [each for each in IN_QUERY.sub(respell, query).split("&")
                  if each and not unwanted.fullmatch(each)]
    names = {found[1].lower() for each in parameters if (found := SORTABLE.fullmatch(each))}
    if len(names) == len(parameters):
        parameters.sort(key=lambda each: each.partition("=")[0])
    return "?" + "&".join(parameters) if parameters else ""


def bf_url(url: str, tracking: Iterable[str] = TRACKING) -> str:
    """`tracking` names the parameters to drop. A final * stands for any ending."""
    if not isinstance(url, str):
        raise TypeError(f"url must be str, not {type(url).__name__}")
    if isinstance(tracking, str):
        raise TypeError("tracking must be several names, not one str")
    trimmed = url.strip(SPACES)
    parts = URL.fullmatch(trimmed)
    if not parts or (scheme := parts[1].lower()) not in DEFAULT_PORTS or DISPUTED.search(trimmed):
        return url
    authority = normal_authority(parts[2], DEFAULT_PORTS[scheme])
    if authority is None:
        return url

    path = IN_PATH.sub(respell, parts[3] or "/")
    if "/." in path:
        path = without_dot_segments(path)
    query = normal_query(parts[4], tuple(tracking)) if parts[4] else ""
    fragment = IN_FRAGMENT.sub(respell, parts[5] or "")
    if not fragment or (scheme.startswith("http") and ANCHOR.fullmatch(fragment)):
        return f"{scheme}://{authority}{path}{query}"
    return f"{scheme}://{authority}{path}{query}#{fragment}"
