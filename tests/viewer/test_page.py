"""The viewer, in a real Chromium whose capture device is a synthetic clip."""

import base64
import json

import pytest
from playwright.sync_api import expect, sync_playwright

from endoserve.streams.summary import Summarizer
from tests.support.samples import encode_image, pan_view, render_screen

TIMEOUT_MS = 120_000
DESKTOP, PHONE = {"width": 1400, "height": 850}, {"width": 390, "height": 800}
MARKUP = "<img src=x onerror=alert(1)>"
JPEG = encode_image()
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser(find_program, tmp_path_factory):
    camera = tmp_path_factory.mktemp("camera") / "camera.mjpeg"
    screen = render_screen((480, 270))
    camera.write_bytes(b"".join(encode_image(pan_view(screen, -abs(n), 0)) for n in range(-5, 5)))
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    flags += [f"--use-file-for-fake-video-capture={camera}", "--disable-gpu", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_program("chromium"), args=flags)


@pytest.fixture
def page(browser, server, tmp_path):
    page, errors = browser.new_page(viewport=DESKTOP), []

    def record_external_request(request):
        if not request.url.startswith((server.http_url, "blob:", "data:")):
            errors.append(request)

    page.set_default_timeout(TIMEOUT_MS)
    page.on("pageerror", errors.append)
    page.on("request", record_external_request)
    page.goto(server.http_url)
    page.fill("#token", server.token)
    yield page
    page.screenshot(path=tmp_path / "page.png", full_page=True)
    page.close()
    assert not errors


def open_file(page, name, content):
    page.set_input_files("#files", {"name": name, "mimeType": "image/jpeg", "buffer": content})


def expect_polyps(page, state, text):
    expect(page.locator(f"#polyp-result[data-state={state}] strong")).to_contain_text(text)


def get_card(page, number):
    return page.get_by_role("group", name=f"Polyp {number}", exact=True)


def save_file(page, button_id):
    with page.expect_download() as download:
        page.click(button_id)
    return download.value.path().read_text()


def assert_labels_inside_image_and_off_lesions(page):
    expect(page.locator("#overlay rect")).to_have_count(2)
    page.wait_for_function("""() => {
      const listBoxes = (query) =>
        [...document.querySelectorAll(query)].map((element) => element.getBoundingClientRect());
      const [stage] = listBoxes("#stage");
      const isApart = (a, b) =>
        a.right <= b.left || b.right <= a.left || a.bottom <= b.top || b.bottom <= a.top;
      return listBoxes("#overlay text").every((label) =>
        label.left >= stage.left && label.right <= stage.right && label.top >= stage.top &&
        listBoxes("#overlay polygon").every((outline) => isApart(label, outline)));
    }""")


def test_recording_plays_and_seeks_on_desktop_and_phone(page, clip, tmp_path):
    page.set_input_files("#files", clip)
    expect_polyps(page, "present", "2 polyps")
    expect(page.locator("#axis span")).to_have_text(["0:00", "0:01"])
    lesion_position = page.inner_text("#position")
    assert_labels_inside_image_and_off_lesions(page)
    page.screenshot(path=tmp_path / "desktop.png")

    page.set_viewport_size(PHONE)
    assert_labels_inside_image_and_off_lesions(page)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.click("#play")
    expect(page.locator("#position")).to_have_text("0:01.9 of 0:02.0")
    expect(page.locator("#play")).to_have_text("Play")
    page.click("#seek")  # at its center
    expect(page.locator("#position")).to_contain_text("0:01.0 of")
    page.click("#mark-caecum")
    expect(page.locator("#times")).to_contain_text("Withdrawal time")
    page.click("#next")
    get_card(page, 1).locator(".thumbnail").click()
    expect(page.locator("#position")).to_have_text(lesion_position)

    get_card(page, 2).locator("[name=merged_into]").focus()
    get_card(page, 2).locator("[name=merged_into]").select_option(label="Same as polyp 1")
    expect_polyps(page, "present", "1 polyp")
    expect(page.locator("#overlay")).not_to_contain_text("Polyp 2")


def test_review_decides_conclusion_interval_and_report(page):
    open_file(page, "SAMPLE-7731.jpg", JPEG)
    expect_polyps(page, "present", "2 polyps")
    assert "No surveillance interval" in save_file(page, "#save-report")
    for index, select in enumerate(page.locator("#history select").all()):
        select.select_option(label="yes" if index < 4 else "no")
    page.select_option("[name=guideline]", label="USMSTF 2020")
    get_card(page, 1).get_by_text("Reject").click()
    get_card(page, 2).get_by_text("Confirm").click()
    expect(page.locator("#interval")).to_contain_text("polyp 2 needs a size")
    assert "polyp 2 needs a size" in save_file(page, "#save-report")
    get_card(page, 2).get_by_text("Reject").click()
    expect_polyps(page, "absent", "none found")
    expect(page.locator("#interval")).to_contain_text("10 years")

    page.click("#add-polyp")
    card = get_card(page, 3)
    card.locator("[name=size_mm]").fill("15")
    card.locator("[name=note]").fill(MARKUP)
    choices = {"site": "caecum", "histology": "tubular adenoma", "dysplasia": "low grade"}
    for name, label in choices.items():
        card.locator(f"[name={name}]").select_option(label=label)
    report = save_file(page, "#save-report")
    assert "3 years" in report and "15 mm, caecum" in report and "data:image/jpeg" in report
    assert not any(text in report for text in ("none found", "10 years", "SAMPLE", MARKUP))
    expect_polyps(page, "present", "1 polyp")

    review = save_file(page, "#save-review")
    card.get_by_text("Remove").click()
    expect_polyps(page, "absent", "none found")
    page.on("dialog", lambda dialog: dialog.accept())
    for findings_id, selector, text in (
        ("other", "#review-error", "made for other findings"),
        (json.loads(review)["findings_id"], "#interval", "3 years"),
    ):
        content = json.dumps(json.loads(review) | {"findings_id": findings_id}).encode("utf-16")
        page.set_input_files("#review-file", {"name": "a.json", "mimeType": "", "buffer": content})
        expect(page.locator(selector)).to_contain_text(text)
    assert save_file(page, "#save-review") == review

    card.locator("[name=size_mm]").fill("500")
    expect(page.locator("#review-error")).to_contain_text("size of polyp 3")
    expect(page.locator("#interval")).to_contain_text("no interval")


def test_missed_polyp_does_not_reuse_a_merged_number(page, monkeypatch):
    build_summary = Summarizer.build_summary

    def build_summary_with_merged_id(summarizer):
        summary = build_summary(summarizer)
        summary.polyps[0].merged_ids.append(3)
        return summary

    monkeypatch.setattr(Summarizer, "build_summary", build_summary_with_merged_id)
    open_file(page, "still.jpg", JPEG)
    page.click("#add-polyp")
    get_card(page, 4).locator("[name=size_mm]").fill("500")
    expect(page.locator("#review-error")).to_contain_text("size of polyp 4")


def test_unsaved_review_survives_new_file_and_reload(page, server, tmp_path):
    name, dialog_types = f"{MARKUP}.jpg", []
    (tmp_path / name).write_bytes(JPEG)
    page.set_input_files("#files", tmp_path / name)
    get_card(page, 1).get_by_text("Reject").click()
    with page.expect_event("dialog") as dialog:
        page.once("dialog", lambda dialog: dialog.dismiss())
        open_file(page, "other.jpg", JPEG)
    assert "isn't saved" in dialog.value.message
    expect(page.locator("#name")).to_have_text(name)

    page.on("dialog", lambda dialog: (dialog_types.append(dialog.type), dialog.accept()))
    page.reload()
    assert dialog_types == ["beforeunload"]
    expect(page.locator("#notice")).to_contain_text(name)
    page.set_input_files("#files", tmp_path / name)
    expect(page.locator("#error")).to_contain_text("access token")
    expect_polyps(page, "indeterminate", "not analysed")
    page.fill("#token", server.token)
    page.set_input_files("#files", tmp_path / name)
    expect_polyps(page, "present", "1 polyp")

    page.evaluate(
        """(base64) => {
          const dataTransfer = new DataTransfer();
          dataTransfer.items.add(new File([Uint8Array.fromBase64(base64)], "dropped.jpg"));
          document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }""",
        base64.b64encode(JPEG + bytes(1)).decode(),  # other content, so it has no draft
    )
    expect_polyps(page, "present", "2 polyps")
    expect(page.locator("#name")).to_have_text("dropped.jpg")


def test_directory_is_one_examination_and_modality_change_analyzes_again(page, tmp_path):
    (directory := tmp_path / "stills").mkdir()
    files = {"10.jpg": JPEG, "2.jpg": JPEG, "3.jpg": JPEG[:5000], "notes.txt": b"note"}
    for name, content in files.items():
        (directory / name).write_bytes(content)
    page.set_input_files("#directory", directory)
    expect_polyps(page, "present", "4 polyps (incomplete")
    expect(page.locator("#name")).to_have_text("stills")
    expect(page.locator("#omissions")).to_contain_text("3.jpg")
    expect(page.locator("#notice")).to_contain_text("notes.txt")
    get_card(page, 3).locator(".thumbnail").click()
    expect(page.locator("#position")).to_have_text("Image 2 of 2 · 10.jpg")
    page.select_option("#modality", "capsule")
    expect(page.locator("#interval")).to_be_visible()
    assert "· capsule ·" in save_file(page, "#save-report")


@pytest.mark.parametrize("ending", ["cancelled", "lost"])
def test_unfinished_analysis_says_how_far_it_got(page, server, clip, ending):
    frame_indices = iter(range(100))

    def pause_after_ten_frames():
        if next(frame_indices) == 10:
            server.backend.running.clear()
        return 0.0

    def drop_connections():
        for connection in server.runner.server.connections:
            connection.transport.abort()

    server.backend.outputs = {"localizer": pause_after_ten_frames}
    page.clock.install()
    page.set_input_files("#files", clip)
    expect(page.locator("#progress-text")).to_contain_text("up to 0:0")
    while "stalled" not in page.inner_text("#progress-text"):
        page.clock.fast_forward(10_000)
    assert "none found" not in page.inner_text("body")
    if ending == "cancelled":
        page.click("#cancel")
    else:
        server.call_soon(drop_connections)
    expect(page.locator("#error")).to_contain_text(f"{ending}. Analysed up to 0:0")
    expect_polyps(page, "indeterminate", "not finished")
    expect(page.locator("#save-report")).to_be_hidden()


def test_live_overlay_is_cleared_when_stale(page, server):
    page.fill("#token", "")
    page.click("#capture")
    expect(page.locator("#error")).to_contain_text("Bearer")
    page.fill("#token", server.token)
    # While the page's clock is paused, no response is stale, however slow the machine is.
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.click("#capture")
    expect(page.locator("#overlay .polyp")).to_have_count(2)
    server.call_soon(server.backend.running.clear)
    while page.locator("#overlay polygon").count():
        page.clock.run_for(500)
    expect(page.locator("#caption")).to_contain_text("not analysed")
    server.call_soon(server.backend.running.set)
    page.click("#capture")
    expect(page.locator("#save-report")).to_be_visible()
    assert page.locator(".card").count() >= 2
