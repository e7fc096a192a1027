"""Opens a page in headless Chromium, with the browser's own network use turned off."""

import html
import json
import os
import re

from tests.support.outside import run_tool, system_tool

_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --no-pings --hide-scrollbars""".split()  # noqa: SIM905


def chromium(page, *flags):
    sandbox = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    profile = f"--user-data-dir={page.parent / 'profile'}"
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    return run_tool(
        system_tool("chromium"), *_FLAGS, *sandbox, profile, offline, *flags, page.as_uri(), timeout=120
    )


def evaluate(folder, page_text, script):
    """The JSON of what the body of a JavaScript function returns, once the page's own script has run."""
    page = folder / "page.html"
    probe = f"<script>document.body.dataset.result = JSON.stringify((() => {{ {script} }})());</script>"
    page.write_text(page_text.replace("</body>", f"{probe}</body>"))
    dom = chromium(page, "--dump-dom")
    return json.loads(html.unescape(re.search(r'<body data-result="([^"]*)"', dom)[1]))
