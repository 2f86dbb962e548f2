"""Generated URLs, and near misses, that are made to reach the odd corners of a parser."""

import random

SCHEMES = ["http://"] * 8 + ["https://"] * 4 + [
    "HTTP://", "ftp://", "ws://", "file://", "s3://", "svn+ssh://", "sip://", "http:", "http:/",
    "http:///", "http:////", "//", "", "data:", "about:", "mailto:", " \thttp://", "1x://", "://"]
USERS = [""] * 20 + ["u@", "U:P@", ":@", "@", "a@b@", "u:p:w@", "%41%2f%zz@", "é:%E9%F0%9F@",
                     "a;=b@", "[@", "[x]@", "a\\@", "%00 @"]
HOSTS = ["example.org"] * 10 + [
    "Example.ORG", "example.org.", "a..b", ".a", "", "10.0.0.1", "[::1]", "[2001:DB8::A]", "[::1",
    "::1]", "[1.2.3.4]", "[v1F.x]", "[fe80::1%Eth0]", "[::ffff:1.2.3.4]", "x[::1]", "[::1]x", "[]",
    "bücher.de", "BÜCHER.de", "xn--bcher-kva.de", "xn--ü.de", "faß.de", "ẞ.de", "ΟΔΟΣ.gr", "İ.tr",
    "例え。テスト", "ＥＸＡＭＰＬＥ．org", "a／b", "℀.com", "a［b", "💩.la", "אב.il", "aא.il",
    "É..fr", "a\xadb.c", "\xad.c", "e\u0301.fr", "a\u200db", "a\u3000", "ü" * 70, "a" * 64 + ".é",
    "ex%41mple.org", "b%C3%BCcher.de", "%FF", "a%ÉB", "a b", 'a"b', "a\\b", "a_b", "a\x7f\x01b",
    "Ꮳ.x", "💩..x"]
PORTS = [""] * 16 + [":80", ":443", ":", ":0080", ":8080", ":0", ":65536", ":x", "::", ":８", ":-1"]
PIECES = [*"//////..;;&&&===++  ??#%%ab AZ09~-_!$'()*,:@[]|\\^`{}<>\"\t\n\r\x01\x7f", "/./", "/../",
          "%2e", "%2E%2e", "%2f", "%2F", "%3f", "%23", "%25", "%26", "%3D", "%3b", "%2B", "%20",
          "%41", "%7e", "%5B", "%7C", "%00", "%e9", "%C3%A9", "%E2%82", "%ED%A0%80", "%F0%9F%92",
          "%zz", "%4", "%%32", "é", "日本", "💩", "\xa0", "a=1", "a=2", "b=", "utm_source=x", "gclid",
          "_escaped_fragment_=z", "://"]


def awkward_urls(count, seed):
    chance = random.Random(seed)

    def stretch(*starts):
        start = chance.choice(starts)
        return start and start + "".join(chance.choices(PIECES, k=chance.randrange(7)))

    return ["".join(map(chance.choice, (SCHEMES, USERS, HOSTS, PORTS)))
            + stretch("", "/", "/", "/") + stretch("", "?", "?") + stretch("", "", "#", "#!")
            for _ in range(count)]
