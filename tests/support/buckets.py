"""Starts SeaweedFS as a real S3 server on loopback, and puts a proxy with faults in front of it."""

import http.client
import json
import os
import subprocess
import tempfile
import threading
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import botocore.config
import botocore.exceptions
import botocore.session

from tests.support.rdbserver import wait_for
from tests.support.servers import Release, free_port

SEAWEEDFS = Release("seaweedfs-4.18")
OWNER, APPENDER = "owner", "appender"  # Each is a key's ID. The appender may do everything but delete.
SECRET, NAME = "a-secret-for-tests", "backups"

_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
_NO_DELETING = {
    "Effect": "Deny",
    "Principal": "*",
    "Condition": {"StringEquals": {"aws:username": APPENDER}},
    "Action": ["s3:DeleteObject"],
    "Resource": [f"arn:aws:s3:::{NAME}/*"],
}


@dataclass(frozen=True)
class Bucket:
    """A test has a prefix in the one real bucket, which spares SeaweedFS a volume for each."""

    port: int
    prefix: str = ""
    key_id: str = OWNER

    @property
    def url(self):
        return f"s3://{NAME}/{self.prefix}".rstrip("/")

    @property
    def environment(self):
        """It leaves a client no reason to look for settings in a file or at a metadata address."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": self.key_id,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    @cached_property
    def client(self):
        return botocore.session.Session().create_client(
            "s3",
            "us-east-1",
            endpoint_url=f"http://127.0.0.1:{self.port}",
            aws_access_key_id=self.key_id,
            aws_secret_access_key=SECRET,
            config=botocore.config.Config(retries={"total_max_attempts": 1}, read_timeout=120),
        )

    def another(self):
        """Returns an empty place on the same server."""
        made = replace(self, prefix=f"{uuid.uuid4().hex}/")
        made.__dict__["client"] = self.client
        return made

    def names(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=NAME, Prefix=self.prefix)
        return sorted(
            each["Key"].removeprefix(self.prefix) for page in pages for each in page.get("Contents", ())
        )

    def uploads(self):
        found = self.client.list_multipart_uploads(Bucket=NAME, Prefix=self.prefix).get("Uploads", ())
        return [each["Key"].removeprefix(self.prefix) for each in found]

    def get(self, key):
        return self.client.get_object(Bucket=NAME, Key=self.prefix + key)["Body"].read()

    def put(self, key, data):
        self.client.put_object(Bucket=NAME, Key=self.prefix + key, Body=data)

    def delete(self, key):
        self.client.delete_object(Bucket=NAME, Key=self.prefix + key)


@contextmanager
def s3_server():
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        ports = {name: free_port() for name in _PORTS}
        (config := Path(folder, "users.json")).write_text(json.dumps(_users()))
        command = [
            *(SEAWEEDFS.program("weed"), "server", "-s3", f"-dir={folder}", f"-s3.config={config}"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"),
            *("-volume.max=100", "-master.volumeSizeLimitMB=1024", "-volume.minFreeSpace=0"),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        log = stack.enter_context(Path(folder, "log").open("wb"))
        environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        environment["WEED_MASTER_VOLUME_GROWTH_COPY_1"] = "1"
        process = stack.enter_context(
            subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env=environment)
        )
        stack.callback(process.kill)
        stack.callback((server := Bucket(ports["s3.port"])).client.close)

        def takes_objects():
            assert process.poll() is None, Path(folder, "log").read_text()
            with suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                if not server.client.list_buckets()["Buckets"]:
                    server.client.create_bucket(Bucket=NAME)
                server.put("probe", bytes(100_000))
                return True
            return False

        wait_for(takes_objects)
        policy = {"Version": "2012-10-17", "Statement": [_NO_DELETING]}
        server.client.put_bucket_policy(Bucket=NAME, Policy=json.dumps(policy))
        server.put("second-probe", bytes(100_000))  # A new server holds back its second write for up to 20 s.
        yield server


def _users():
    owner, appender = (
        {"name": name, "credentials": [{"accessKey": name, "secretKey": SECRET}]}
        for name in (OWNER, APPENDER)
    )
    return {"identities": [owner | {"actions": ["Admin"]}, appender | {"actions": ["Read", "Write", "List"]}]}


CUT, CUT_ANSWER, HALVE_ANSWER = "the request is lost", "the answer is lost", "half of the answer is lost"


@contextmanager
def faulty(bucket, judge):
    """Gives the bucket as seen through a proxy.

    `judge(request)` sees the `command`, `path` and `headers` of each request. It returns None to pass it on,
    a status and an error code to answer with, or one of the three ways to cut the connection.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def relay(self):
            body = self.rfile.read(size := int(self.headers.get("Content-Length", 0)))
            verdict = judge(self) if len(body) == size else CUT
            self.close_connection = verdict in (CUT, CUT_ANSWER, HALVE_ANSWER)
            if isinstance(verdict, tuple):
                data = f"<Error><Code>{verdict[1]}</Code></Error>".encode()
                self.answer(
                    verdict[0], [("Content-Length", len(data))], b"" if self.command == "HEAD" else data
                )
            elif verdict != CUT:
                with closing(http.client.HTTPConnection("127.0.0.1", bucket.port)) as upstream:
                    upstream.request(self.command, self.path, body or None, dict(self.headers))
                    data = (response := upstream.getresponse()).read()
                headers = [each for each in response.getheaders() if each[0].lower() != "transfer-encoding"]
                headers += [] if response.getheader("Content-Length") else [("Content-Length", len(data))]
                if verdict != CUT_ANSWER:
                    self.answer(response.status, headers, data[: len(data) // 2] if verdict else data)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

        def answer(self, status, headers, data):
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

        def handle(self):
            with suppress(ConnectionError):
                super().handle()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as proxy:
        proxy.request_queue_size = 128
        proxy.server_bind()
        proxy.server_activate()
        (thread := threading.Thread(target=proxy.serve_forever, args=(0.02,))).start()
        try:
            yield replace(bucket, port=proxy.server_port)
        finally:
            proxy.shutdown()
            thread.join()
