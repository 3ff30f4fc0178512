"""Headless Chromium on the page of examples/run browser. It needs Debian's own Python, which has Debian's Selenium."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.chrome.service import Service

sys.path.insert(0, str(Path(__file__).parents[1] / "examples/browser"))
from serve import server_of


@contextmanager
def browser_on(page: Path) -> Iterator[tuple[webdriver.Chrome, str]]:
    """Gives the browser, and the address at which the folder `page` is served."""
    options = webdriver.ChromeOptions()
    # Its sandbox needs more than a container allows, and only the page's own server is to be reached.
    for argument in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--no-proxy-server"):
        options.add_argument(argument)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.add_argument("--window-size=1140,700")
    with (
        server_of(page) as server,
        webdriver.Chrome(service=Service("/usr/bin/chromedriver"), options=options) as browser,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield browser, f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
