"""Prints what Chromium finds on a page, as JSON: open_page.py PAGE [SCREENSHOT_FOLDER]"""

import json
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

address = Path(sys.argv[1]).resolve().as_uri()
found = {"errors": [], "requests": [], "overflows": [], "backgrounds": []}
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    for name, width, scheme in [("desk", 1000, "light"), ("phone", 360, "dark")]:
        page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
        page.context.set_offline(True)
        page.on("console", lambda message: found["errors"].append(message.text))
        page.on("pageerror", lambda error: found["errors"].append(str(error)))
        page.on("request", lambda request: found["requests"].append(request.url))
        page.goto(address)
        found["overflows"].append(page.evaluate("document.documentElement.scrollWidth") > width)
        found["backgrounds"].append(page.evaluate("getComputedStyle(document.body).background"))
        found["charts"] = page.locator("svg.chart").count()
        found["injected"] = page.locator("script, img, a").count()
        if len(sys.argv) > 2:
            page.screenshot(path=f"{sys.argv[2]}/{name}.png", full_page=True)
found["requests"] = [request for request in found["requests"] if request != address]
print(json.dumps(found))
