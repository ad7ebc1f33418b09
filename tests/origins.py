"""Scripted stand-ins for a web server, the Hub, S3 and the export routes.

They do on demand what the real ones do only now and then. tests/system uses the real ones.
"""

import base64
import contextlib
import dataclasses
import hashlib
import http.server
import json
import re
import threading
import urllib.parse
from xml.sax.saxutils import escape

COMMIT = "c0ffee" + "0" * 34


@dataclasses.dataclass
class Request:
    method: str
    path: str  # decoded
    query: dict
    headers: dict  # by name in lower case
    body: bytes

    @property
    def range(self):
        """(start, end), or None."""
        found = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("range", ""))
        return found and (int(found[1]), int(found[2]) + 1)

    @property
    def is_probe(self):
        return self.range == (0, 1)


@dataclasses.dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = dataclasses.field(default_factory=dict)
    cut_at: int | None = None  # the connection is closed after so many bytes of the body
    chunked: bool = False


def json_reply(value, **headers):
    return Reply(body=json.dumps(value).encode(), headers=headers)


def etag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


def file_reply(request, content):
    headers = {"ETag": etag(content)}
    if request.headers.get("if-match", headers["ETag"]) != headers["ETag"]:
        return Reply(412)
    if not request.range:
        return Reply(200, content, headers)
    start, end = request.range[0], min(request.range[1], len(content))
    if start >= end:
        return Reply(416)
    headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(content)}"
    return Reply(206, content[start:end], headers)


def crc32c(content):
    crc = 0xFFFFFFFF
    for byte in content:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    return f"{crc ^ 0xFFFFFFFF:08x}"


def _crc_entry(value):
    for _ in range(8):
        value = (value >> 1) ^ (0x82F63B78 if value & 1 else 0)
    return value


_CRC_TABLE = [_crc_entry(byte) for byte in range(256)]


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def answer(self):
        url = urllib.parse.urlsplit(self.path)
        request = Request(
            self.command,
            urllib.parse.unquote(url.path),
            dict(urllib.parse.parse_qsl(url.query)),
            {name.lower(): value for name, value in self.headers.items()},
            self.rfile.read(int(self.headers.get("Content-Length", 0))),
        )
        reply = self.server.owner.reply_to(request)
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        body = reply.body[: reply.cut_at]
        if reply.chunked:
            self.send_header("Transfer-Encoding", "chunked")
            body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        else:
            self.send_header("Content-Length", len(reply.body))
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = reply.cut_at is not None

    do_GET = do_POST = do_PUT = answer


class _Listener(http.server.ThreadingHTTPServer):
    request_queue_size = 256


class Web:
    """Serves `files`. `script(request, usual_reply)` may return another reply."""

    def __init__(self, files=None):
        self.files = dict(files or {})
        self.script = lambda request, reply: None
        self.log = []  # (request, reply)
        self._listener = _Listener(("127.0.0.1", 0), _Handler)
        self._listener.owner = self
        self.url = f"http://127.0.0.1:{self._listener.server_port}"
        threading.Thread(target=self._listener.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._listener.shutdown()
        self._listener.server_close()

    def reply_to(self, request):
        usual = self.answer(request)
        reply = self.script(request, usual) or usual
        self.log.append((request, reply))
        return reply

    def answer(self, request):
        content = self.files.get(request.path[1:])
        return Reply(404) if content is None else file_reply(request, content)

    def requests(self, part=""):
        return [request for request, _ in self.log if part in request.path]

    def content_sent(self):
        return sum(len(reply.body) for _, reply in self.log if "ETag" in reply.headers)


class Hub(Web):
    """Holds org/model, two files to a page. Large files are behind signed URLs at `cdn`."""

    def __init__(self, files, cdn):
        super().__init__(files)
        self.cdn = cdn
        self.commit = COMMIT
        self.signature = 0  # older ones have expired
        self.environment = {"HF_ENDPOINT": self.url}
        cdn.answer = self._deliver

    def _deliver(self, request):
        if request.query["signature"] != f"secret-{self.signature}":
            return Reply(403)
        return file_reply(request, self.files[request.path[1:]])

    def _item(self, path):
        content = self.files[path]
        oid = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
        item = {"type": "file", "path": path, "size": len(content), "oid": oid}
        if path.endswith(".bin"):
            item["lfs"] = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content)}
        return item

    def answer(self, request):
        if found := re.fullmatch(
            "/api/(models|datasets|spaces)/org/model/revision/(.*)", request.path
        ):
            if found[2] in ("main", "refs/pr/1", "feature/x", self.commit):
                return json_reply({"sha": self.commit})
            return Reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if request.path.endswith(f"/org/model/tree/{self.commit}"):
            start = int(request.query.get("cursor", 0))
            reply = json_reply([self._item(path) for path in list(self.files)[start : start + 2]])
            if start + 2 < len(self.files):
                link = f"{self.url}{request.path}?recursive=true&cursor={start + 2}"
                reply.headers["Link"] = f'<{link}>; rel="next"'
            return reply
        if found := re.search(f"/org/model/resolve/{self.commit}/(.*)", request.path):
            path = urllib.parse.quote(found[1])
            signed = f"{self.cdn.url}/{path}?signature=secret-{self.signature}"
            if path.endswith(".bin"):
                return Reply(302, headers={"Location": signed})
            return Reply(307, headers={"Location": f"/cache/{path}"})
        if request.path.startswith("/cache/"):
            return file_reply(request, self.files[request.path.removeprefix("/cache/")])
        return Reply(401, headers={"X-Error-Code": "RepoNotFound"})


def s3_error(status, code, more=""):
    return Reply(status, f"<Error><Code>{code}</Code>{more}</Error>".encode())


class S3(Web):
    """Holds one bucket, two keys to a page. It checks no signature."""

    def __init__(self, files):
        super().__init__(files)
        self.environment = {"AWS_ENDPOINT_URL": self.url}

    def answer(self, request):
        if request.path == "/bucket":
            return self._list(request.query)
        if not request.path.startswith("/bucket/"):
            return s3_error(404, "NoSuchBucket")
        content = self.files.get(request.path.removeprefix("/bucket/"))
        return s3_error(404, "NoSuchKey") if content is None else file_reply(request, content)

    def _list(self, query):
        keys = sorted(key for key in self.files if key.startswith(query["prefix"]))
        keys = [key for key in keys if key > query.get("marker", "")]
        start = int(query.get("continuation-token", "+/=0")[3:])
        objects = "".join(
            f"<Contents><Key>{urllib.parse.quote_plus(key, '/')}</Key>"
            f"<ETag>{escape(etag(self.files[key]))}</ETag><Size>{len(self.files[key])}</Size>"
            "<LastModified>2024-05-06T07:08:09.000Z</LastModified></Contents>"
            for key in keys[start : start + 2]
        )
        more = str(start + 2 < len(keys)).lower()
        text = (
            f"<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>{more}</IsTruncated>"
            f"<NextContinuationToken>+/={start + 2}</NextContinuationToken>{objects}"
            "</ListBucketResult>"
        )
        return Reply(body=text.encode())


class ExportRoutes(Web):
    """Has only the export routes. `files` is by whole path."""

    def answer(self, request):
        if not request.path.startswith("/v1/exports/"):
            return Reply(404)
        asked = json.loads(request.body)
        content = self.files.get(f"{asked['rootPath']}/{asked['relativePath']}".rstrip("/"))
        if content is None:
            return Reply(404)
        if request.path.endswith("/stat"):
            return json_reply({"sizeBytes": len(content)})
        part = content[asked["offset"] : asked["offset"] + asked["length"]]
        if request.path.endswith("/raw"):
            return Reply(200, part, {"X-Chunk-CRC32C": crc32c(part), "ETag": '""'})
        return json_reply({"data": base64.b64encode(part).decode(), "crc32c": crc32c(part)})
