"""Getting in: the files, the key, the keyboard and a phone."""

import httpx
from playwright.sync_api import expect

from .conftest import KEY, MATRIX


def test_only_the_pages_files_are_open_without_the_key(server):
    with httpx.Client(base_url=server.base_url, trust_env=False) as stranger:
        for path, kind in [("/", "text/html"), ("/web/main.js", "text/javascript"), ("/web/base.css", "text/css")]:
            reply = stranger.get(path)
            assert reply.headers["Content-Type"].startswith(kind)
            assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
            assert "unsafe" not in reply.headers["Content-Security-Policy"]
        for path in ("/web/missing.js", "/web/%2e%2e/app.py", "/web/%2e%2e/v1/tensors", "/web/%00", "/web/panels"):
            server.problem(stranger.get(path), 404)
        server.problem(stranger.get("/v1/tensors"), 401)


def test_the_key_is_asked_for_until_it_is_right(page):
    page.goto("/")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_be_visible()
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Try again").click()
    for key in ("wrong ✗", KEY):
        dialog.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        if key != KEY:
            expect(dialog.get_by_role("alert")).to_contain_text("the API key is missing or wrong")
    expect(page.get_by_label("Tile map")).to_be_visible()
    page.get_by_role("button", name="Forget the key").click()
    expect(dialog).to_be_visible()


def test_the_keyboard_reaches_every_view_and_each_fits_a_phone(visitor, server):
    page = visitor.page
    page.set_viewport_size({"width": 360, "height": 740})
    server.store(MATRIX)
    visitor.open(MATRIX, "a" * 120 + ".npz")
    tabs = page.get_by_role("tab").all()
    page.get_by_role("button", name="Store on the server").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    for tab in tabs:
        expect(tab).to_be_focused()
        expect(tab).to_have_attribute("aria-selected", "true")
        visitor.settle()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, tab.inner_text()
        expect(page.get_by_role("alert")).to_have_count(0)
        page.keyboard.press("ArrowRight")


def test_a_server_that_has_gone_is_said_to_be_so(visitor):
    visitor.page.context.set_offline(True)
    visitor.press("8×8")
    expect(visitor.panel.get_by_role("alert")).to_contain_text("The server cannot be reached")


def test_the_docs_page_lists_the_operations(page):
    page.goto("/docs")
    expect(page.locator("[data-path='/v1/matmul']")).to_be_visible()
