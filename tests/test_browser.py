"""examples/browser in headless Chromium. Run with `make test-browser`."""

import functools
import http.server
import os
import re
import shutil
import threading

import pytest
from kit import ROOT

from tfrl.saving.convert import convert

pytestmark = pytest.mark.browser

PAGE = ROOT / "examples/browser"
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
# Every name fails to resolve, so the page has only what this test serves.
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
COUNT_POLE_PIXELS = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((value, index) => index % 4 == 0 && value == 0xcc).length;
}"""


@pytest.fixture
def address(tmp_path):
    shutil.copy(PAGE / "index.html", tmp_path)
    (tmp_path / "node_modules").symlink_to(PAGE / "node_modules")
    convert(ROOT / "savedmodels/dqn-cartpole/1", tmp_path / "policy.onnx")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_the_page_balances_the_pole(address):
    from playwright.sync_api import sync_playwright

    # With None, Playwright starts the Chromium that it has installed.
    program = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=OFFLINE) as browser:
        page = browser.new_page()
        page.goto(address)
        result = page.wait_for_selector("#result:not(:empty)", timeout=120_000).inner_text()
        pole = page.eval_on_selector("canvas", COUNT_POLE_PIXELS)
    steps = re.fullmatch(r"The pole stayed up for (\d+) steps\.", result)
    assert steps and int(steps[1]) >= 475, result
    assert pole > 500
