"""Prints what Chromium finds on a page, as JSON: open_page.py PAGE [SCREENSHOT_FOLDER]"""

import json
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

VIEWS = [
    ("desk-light", 1280, "light", "screen"),
    ("desk-dark", 1280, "dark", "screen"),
    ("phone-light", 380, "light", "screen"),
    ("phone-dark", 380, "dark", "screen"),
    ("paper", 720, "light", "print"),
]
# The labels of any chart that leave it, or that lie on one another.
BAD_LABELS = """() => [...document.querySelectorAll("svg.chart")].flatMap(chart => {
  const frame = chart.getBoundingClientRect();
  const labels = [...chart.querySelectorAll("text")]
    .filter(label => label.textContent)
    .map(label => ({ words: label.textContent, box: label.getBoundingClientRect() }));
  const shared = (a, b, from, to) => Math.min(a[to], b[to]) - Math.max(a[from], b[from]);
  const isCut = box => shared(box, frame, "left", "right") < box.width - 1
    || shared(box, frame, "top", "bottom") < box.height - 2;
  const overlap = (a, b) => shared(a, b, "left", "right") > 0 && shared(a, b, "top", "bottom") > 2;
  return labels.flatMap(({ words, box }, place) => [
    ...(isCut(box) ? [`cut: ${words}`] : []),
    ...labels.slice(0, place).filter(other => overlap(box, other.box))
      .map(other => `${words} on ${other.words}`),
  ]);
})"""
# The headings of any table that is wider than its room, with every fold open.
SCROLLING_TABLES = """() => {
  const folds = [...document.querySelectorAll("details")];
  folds.forEach(fold => fold.open = true);
  const found = [...document.querySelectorAll("table")]
    .filter(table => table.parentElement.scrollWidth > table.parentElement.clientWidth + 1)
    .map(table => table.tHead.textContent);
  folds.forEach(fold => fold.open = false);
  return found;
}"""

address = Path(sys.argv[1]).resolve().as_uri()
found = {"errors": [], "requests": [], "overflows": [], "bad_labels": [], "backgrounds": []}
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    for name, width, scheme, media in VIEWS:
        page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
        page.context.set_offline(True)
        page.emulate_media(media=media)
        page.on("console", lambda message: found["errors"].append(message.text))
        page.on("pageerror", lambda error: found["errors"].append(str(error)))
        page.on("request", lambda request: found["requests"].append(request.url))
        page.goto(address)
        if page.evaluate("document.documentElement.scrollWidth") > width:
            found["overflows"].append(name)
        found["overflows"] += [f"{name}: {words}" for words in page.evaluate(SCROLLING_TABLES)]
        found["bad_labels"] += [f"{name}: {fault}" for fault in page.evaluate(BAD_LABELS)]
        found["backgrounds"].append(page.evaluate("getComputedStyle(document.body).background"))
        found["charts"] = page.locator("svg.chart").count()
        found["injected"] = page.locator("script, img, a").count()
        if len(sys.argv) > 2:
            clip = {"x": 0, "y": 0, "width": width, "height": 4000}
            page.screenshot(path=f"{sys.argv[2]}/{name}.png", full_page=True, clip=clip)
found["requests"] = [request for request in found["requests"] if request != address]
print(json.dumps(found))
