"""boto3 reads one whole answer through the gateway, across a throttle frame and a resumed cut.

Usage: check_boto3.py GATEWAY. The provider is a stand-in on loopback.
boto3 sends a bearer key only over HTTPS, so TLS is put in front of the gateway.
"""

import asyncio
import json
import os
import socket
import ssl
import struct
import subprocess
import sys
import tempfile
import threading
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer

import boto3  # type: ignore[import-untyped]
from botocore.config import Config  # type: ignore[import-untyped]

PIECES = ["The keeper", " climbed the stairs", " at dusk,", " and lit the lamp."]


def message(name: str, payload: object, kind: str = "event") -> bytes:
    def sealed(data: bytes) -> bytes:
        return data + struct.pack(">I", zlib.crc32(data))

    names = {f":{kind}-type": name, ":message-type": kind, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in names.items()
    )
    body = headers + json.dumps(payload).encode()
    return sealed(sealed(struct.pack(">II", len(body) + 16, len(headers))) + body)


def deltas(pieces: list[str]) -> bytes:
    return message("messageStart", {"role": "assistant"}) + b"".join(
        message("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": piece}})
        for piece in pieces
    )


SCRIPT = [
    deltas([]) + message("throttlingException", {"message": "Too many tokens."}, "exception"),
    deltas(PIECES[:3]),
    deltas(PIECES[1:])
    + message("contentBlockStop", {"contentBlockIndex": 0})
    + message("messageStop", {"stopReason": "end_turn"})
    + message("metadata", {"usage": {"inputTokens": 3, "outputTokens": 5, "totalTokens": 8}}),
]


class Provider(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200 if self.headers["authorization"] == "Bearer dummy" else 403)
        self.send_header("content-type", "application/vnd.amazon.eventstream")
        self.end_headers()
        self.wfile.write(SCRIPT.pop(0))


def tls_in_front(port: int, pem: str) -> int:
    """Serves TLS on a port of its own, with a new certificate, and relays to `port`."""
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=gateway"
    request += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    listener = socket.create_server(("127.0.0.1", 0))

    async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        while data := await source.read(65536):
            sink.write(data)
        sink.close()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, requests), copy(answers, writer), return_exceptions=True)

    async def serve() -> None:
        await (await asyncio.start_server(relay, sock=listener, ssl=context)).serve_forever()

    threading.Thread(target=asyncio.run, args=[serve()], daemon=True).start()
    return int(listener.getsockname()[1])


def main(gateway: str, pem: str) -> None:
    os.environ.update(AWS_BEARER_TOKEN_BEDROCK="dummy", AWS_EC2_METADATA_DISABLED="true")
    server = HTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    flags = f"--listen 127.0.0.1:0 --upstream http://127.0.0.1:{server.server_port}"
    flags += " --delivery resume --backoff 20ms"
    with subprocess.Popen([gateway, *flags.split()], stderr=subprocess.PIPE, text=True) as proxy:
        try:
            assert proxy.stderr is not None
            port = tls_in_front(int(proxy.stderr.readline().rsplit(":")[-1]), pem)
            client = boto3.client(
                "bedrock-runtime",
                region_name="us-east-1",
                endpoint_url=f"https://127.0.0.1:{port}",
                verify=pem,
                config=Config(retries={"total_max_attempts": 1}, proxies={}),
            )
            hello = {"role": "user", "content": [{"text": "Hello"}]}
            events = list(client.converse_stream(modelId="m:0", messages=[hello])["stream"])
        finally:
            proxy.kill()

    kinds = [next(iter(event)) for event in events if "contentBlockDelta" not in event]
    text = "".join(e["contentBlockDelta"]["delta"]["text"] for e in events[1:-3])
    assert kinds == ["messageStart", "contentBlockStop", "messageStop", "metadata"], kinds
    assert text == "".join(PIECES) and not SCRIPT, text
    print(f"boto3: {text!r}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], f"{scratch}/tls.pem")
