"""Chromium, and a dashboard for it in a thread: Playwright keeps the main thread's event loop."""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from contextlib import asynccontextmanager, contextmanager, nullcontext
from threading import Barrier

from anyio.from_thread import start_blocking_portal
from playwright.sync_api import sync_playwright

from deploy.local.servers import find_free_port
from erc_services.dashboard import DashboardConfig, add_dashboard
from erc_services.dashboard.routes import STORE
from erc_services.web.config import ServerConfig
from erc_services.web.server import create_app, listen
from tests.support.event_builder import EventBuilder
from tests.support.recording_backend import RecordingBackend


@contextmanager
def open_chromium(*flags):
    path = shutil.which("chromium")
    assert path, "the browser tests need `chromium` on PATH: run `make test-packages`"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=flags) as browser,
    ):
        yield browser


class DashboardDriver:
    """`open_backend` returns an async context manager. Without one, events come from `start_call`."""

    def __init__(
        self,
        open_backend=lambda: nullcontext(RecordingBackend()),
        try_it=None,
        history=None,
        **server_options,
    ):
        self.history = history
        self._open_backend, self._try_it, self._server_options = open_backend, try_it, server_options
        self._portal_context, self._server_context = start_blocking_portal(), None

    def __enter__(self):
        self.portal = self._portal_context.__enter__()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._portal_context.__exit__(None, None, None)

    def start(self, events=()):
        """Start the server on its previous port, with a store that holds only `events`."""
        self._server_context = self.portal.wrap_async_context_manager(self._serve_dashboard(events))
        self._server_context.__enter__()

    def stop(self):
        if self._server_context:
            self._server_context.__exit__(None, None, None)
        self._server_context = None

    @contextmanager
    def block_event_loop(self):
        """Block the server, so that its sockets stay open and nothing is written to them."""
        barrier = Barrier(2)
        self.portal.start_task_soon(lambda: (barrier.wait(), barrier.wait()))
        barrier.wait()
        try:
            yield
        finally:
            barrier.wait()

    def start_call(self, name, **settings):
        return EventBuilder(name, self.publish, **settings)

    def publish(self, event):
        self.portal.call(self.backend.broadcast.publish, event)

    @asynccontextmanager
    async def _serve_dashboard(self, events):
        async with self._open_backend() as self.backend:
            app = create_app(ServerConfig(**self._server_options), self.backend)
            add_dashboard(app, self.backend, DashboardConfig(try_it=self._try_it), history=self.history)
            for event in events:
                app[STORE].add_event(event)
            async with listen(app) as url:
                self.url, self.store, self._server_options["port"] = str(url), app[STORE], url.port
                yield


class ServerProcess:
    """An `erc-stream` command that prints a line once it listens. It keeps its port when it is restarted."""

    def __init__(self, *arguments, environment=None):
        port = find_free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._command = [sys.executable, "-m", "erc_services.cli", *arguments, f"--port={port}"]
        self._environment = os.environ | (environment or {})

    def __enter__(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.PIPE, env=self._environment)
        assert self._process.stdout.readline()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def restart(self, *, kill=True):
        self._process.kill() if kill else self._process.terminate()
        self._process.communicate()
        self.__enter__()

    def send_chunk(self, conversation, **fields):
        body = json.dumps({"conversation": conversation, **fields}).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(f"{self.url}/chunks", body), timeout=60) as response:
            assert response.status == 202

    def send_text(self, conversation, text, role="customer"):
        self.send_chunk(conversation, type="text", speaker=role, role=role, text=text)
