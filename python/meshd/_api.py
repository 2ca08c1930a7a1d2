"""Calls the HTTP API, through another node when one is lost. Every call that it makes is safe to repeat."""

import json
import time
from collections.abc import Mapping
from typing import Any

from meshd._ctl import Ctl, MeshError

MESH_SCHEME = "mesh://"
CONNECT_SECONDS = 3.0
# Over the longest that a node waits for a job's coordinators.
ANSWER_SECONDS = 7.0
CHUNK_SECONDS = 25.0
# Far longer than the mesh takes to replace a dead node.
PATIENCE_SECONDS = 45.0
CONNECTIONS = 8


class Refused(MeshError):
    """Asking again would not help."""


class NotFound(Refused):
    pass


class Api:
    def __init__(self, ctl: Ctl) -> None:
        self._ctl = ctl
        self._nodes: list[tuple[str, Any]] = []
        self._current = 0
        self._headers: dict[str, str] = {}
        self.find_nodes()

    def find_nodes(self) -> None:
        # Nodes import this package too, and need not have these.
        import ssl

        import urllib3

        access = json.loads(self._ctl.run(["access"]))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.load_verify_locations(cadata=access["certificate"])

        def connect(url: str) -> Any:
            own = {"ssl_context": context, "assert_hostname": False} if url.startswith(MESH_SCHEME) else {}
            return urllib3.connection_from_url(url.replace(MESH_SCHEME, "https://"), maxsize=CONNECTIONS, **own)

        known = dict(self._nodes)
        self._headers = {"authorization": f"Bearer {access['token']}", "content-type": "application/json"}
        self._nodes = [(url, known.get(url) or connect(url)) for url in access["urls"]]

    def call(self, method: str, route: str, body: object = None) -> Any:
        answer = self.send(method, route, None if body is None else json.dumps(body).encode(), ANSWER_SECONDS)
        return json.loads(answer) if answer else None

    def send(
        self,
        method: str,
        route: str,
        body: bytes | memoryview | None = None,
        seconds: float = CHUNK_SECONDS,
        headers: Mapping[str, str] = {},
    ) -> bytes:
        import urllib3

        timeout, began, failures = urllib3.Timeout(connect=CONNECT_SECONDS, read=seconds), time.monotonic(), 0
        while True:
            current, nodes = self._current, self._nodes
            url, pool = nodes[current % len(nodes)]
            try:
                response = pool.urlopen(
                    method, f"/v1/{route}", body, {**self._headers, **headers}, retries=False, timeout=timeout
                )
            except urllib3.exceptions.HTTPError as error:
                cause = f"no node answers at {url} ({error}): start `meshd`"
                self._current = max(self._current, current + 1)
            else:
                if response.status < 300:
                    return bytes(response.data)
                is_json = response.headers.get("content-type") == "application/json"
                cause = response.json()["error"] if is_json else response.data.decode(errors="replace")
                if response.status < 500:
                    raise (NotFound if response.status == 404 else Refused)(cause)
                # This node may be cut off from the others.
                self._current = max(self._current, current + 1) if failures else self._current
            failures += 1
            if time.monotonic() - began > PATIENCE_SECONDS:
                raise MeshError(cause)
            if failures % len(nodes) == 0:
                time.sleep(min(0.05 * failures, 1))
                self.look_again()

    def look_again(self) -> None:
        """A node that has restarted may have another port."""
        try:
            self.find_nodes()
        except MeshError:
            pass
