"""The page in headless Chromium, against the real server."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE = 120_000
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
# Hands the page a file as the browser does when it is dropped or pasted.
GIVE = """([kind, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "<b>mine</b>.jpg"));
    dispatchEvent(kind === "drop" ? new DragEvent(kind, {dataTransfer: data})
                                  : new ClipboardEvent(kind, {clipboardData: data}));
}"""
VEIL = "[...veil.getContext('2d').getImageData(0, 0, 7, 7).data].filter((_, n) => n % 4 === 3)"


@pytest.fixture(scope="module")
def visit(chromium, server):
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        @contextmanager
        def unlocked(**device):
            page, faults, asked = browser.new_page(**device), [], []
            page.set_default_timeout(PATIENCE)
            page.on("pageerror", lambda error: faults.append(error))
            page.on("request", lambda request: asked.append(request.url.removeprefix("blob:")))
            page.goto(server.url)
            for prompt, key in (("needs its API key", "wröng"), ("was refused", server.key)):
                expect(page.get_by_placeholder(prompt)).to_be_focused()
                page.keyboard.type(f"{key}\n")
            expect(page.locator("#version")).to_have_text(str(server.versions[0]))
            yield page
            assert faults == []
            assert all(url.startswith(server.url) for url in asked)
            page.close()

        yield unlocked
        browser.close()


def tab_to(page, target):
    for _ in range(50):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail("the keyboard can't reach it")


@pytest.mark.parametrize("way", ["drop", "paste"])
def test_a_photo_gets_its_captions_and_a_word_shows_where_the_model_looked(
    visit, server, photos, way
):
    photo = next(iter(photos)).read_bytes()
    options = {"top": 4, "attention": True}
    answer = server.http.post("/v1/caption", params=options, content=photo).json()
    with visit() as page:
        page.evaluate(GIVE, [way, list(b"text")])
        expect(page.locator("#caption-status")).to_contain_text("not an image")
        page.evaluate(GIVE, [way, list(photo)])
        expect(page.locator("#caption")).to_have_text(answer["caption"])
        expect(page.locator("#caption-status")).to_have_text("<b>mine</b>.jpg")
        others = [other["caption"] for other in answer["alternatives"]]
        expect(page.locator("#alternatives li")).to_have_text(others)

        page.locator("#caption button").nth(1).hover()
        expect(page.locator("#veil")).to_have_css("opacity", "1")
        weights = [weight for row in answer["attention"][1]["weights"] for weight in row]
        assert page.evaluate(VEIL)[weights.index(max(weights))] == 0
        assert page.evaluate(VEIL)[weights.index(min(weights))] > 100
        page.mouse.move(0, 0)
        expect(page.locator("#veil")).to_have_css("opacity", "0")


def test_the_keyboard_alone_captions_searches_and_finds_similar_photos(visit, photos):
    photo, captions = next(iter(photos.items()))  # its name is markup
    with visit() as page:
        with page.expect_file_chooser() as chooser:
            tab_to(page, page.get_by_label("Choose a photo"))
            page.keyboard.press("Enter")
        chooser.value.set_files(photo)
        expect(page.locator("#caption")).to_be_visible()
        tab_to(page, page.locator("#caption button").first)
        expect(page.locator("#veil")).to_have_css("opacity", "1")

        tab_to(page, page.get_by_role("searchbox"))
        page.keyboard.type(f"<i>{captions[0]}\n")
        expect(page.locator("#search-status")).to_contain_text(f"<i>{captions[0]}")
        cards = page.locator("#gallery button")
        expect(cards).to_have_count(12)
        card = cards.filter(has_text=photo.name)
        expect(card.locator("img")).not_to_have_js_property("naturalWidth", 0)
        tab_to(page, card)
        page.keyboard.press("Enter")
        expect(page.locator("#search-status")).to_contain_text(f"Photos like {photo.name}")
        expect(cards).to_have_count(11)
        expect(cards.first).to_be_focused()


def test_it_works_by_touch_and_fits_a_phone(visit, photos):
    photo = next(iter(photos))
    with visit(**PHONE) as page:
        page.set_input_files("#file", photo)
        page.locator("#caption button").last.tap()
        expect(page.locator("#veil")).to_have_css("opacity", "1")
        page.get_by_text("Find similar photos").tap()
        expect(page.locator("#gallery .name").first).to_have_text(photo.name)
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        page.get_by_role("link", name="API").tap()
        expect(page.get_by_role("heading", name="POST /v1/caption")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
