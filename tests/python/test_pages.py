"""The HTML pages, in a real browser."""

import shutil

import pytest
from evaluations import eval_flags, evaluate
from harness import IMAGE, MOLMO, from_lines, shoal
from scripted import cue, scripted_model
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

NASTY = "</script></dd><script>window.wasRun = 1</script><img src=x onerror='window.wasRun = 1'> &amp; \"\x1e"
REPLIES = ["7", "8", "No idea", "", NASTY]
COUNT = 1300  # beyond those that a page holds as plain HTML


@pytest.fixture(scope="module")
def browser():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("there is no chromedriver; scripts/install-packages.sh browser installs it")
    options = webdriver.ChromeOptions()
    for flag in (
        "--headless",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The run `out`, and `other`, which gets right what that gets wrong."""
    folder = tmp_path_factory.mktemp("runs")
    model = scripted_model(folder / "model", REPLIES)
    items = [
        {
            "id": i,
            "question": cue(0 if i > 9 else i % 5),
            "other": cue(i % 2 if i > 9 else 0),
            "answer": 7,
            "kind": NASTY if i == 1299 else "plain",
        }
        for i in range(COUNT)
    ]
    items[5]["max_tokens"] = 1
    items[6]["question"] = "too long " * 1000
    evaluate(folder, model, items, "numeric", "--prompt-column", "other")
    (folder / "out").rename(folder / "other")
    evaluate(folder, model, items, "numeric", "--group-by", "kind", exit_code=1)
    return folder


def shown_ids(browser):
    WebDriverWait(browser, 6, 0.02).until(lambda _: "item" in browser.find_element(By.ID, "status").text)
    return browser.execute_script(
        "return Array.from(document.querySelectorAll('#items .id'), (it) => Number(it.textContent))"
    )


def choose(browser, menu, text):
    select = Select(browser.find_elements(By.TAG_NAME, "select")[menu])
    select.select_by_index(
        [it.get_attribute("textContent").startswith(text) for it in select.options].index(True)
    )
    return shown_ids(browser)


def type_in(browser, field, text):
    browser.find_element(By.NAME, field).send_keys(text)
    return shown_ids(browser)


def assert_all_is_quiet(browser):
    assert browser.execute_script("return window.wasRun") is None
    assert browser.get_log("browser") == []


def test_filters_reach_every_item_and_say_why_it_scored_so(browser, runs):
    browser.get((runs / "out/report.html").as_uri())
    counts = "of which 1 failed. Outputs: 2 empty, 1 cut at the token limit, 0 cut in a loop, 2 unreadable."
    assert counts in browser.page_source
    assert shown_ids(browser)[:7] == [1, 2, 3, 4, 7, 8, 9]
    while browser.find_element(By.ID, "more").is_displayed():
        browser.execute_script("document.getElementById('more').click()")
        shown_ids(browser)
    assert sorted(shown_ids(browser)) == list(range(COUNT))
    for outcome, ids in (("empty", [3, 8]), ("unreadable", [2, 7]), ("cut", [5]), ("failed", [6])):
        assert choose(browser, 0, f"{outcome} ({len(ids)})") == ids
    assert "the prompt is too long" in browser.find_element(By.ID, "items").text
    choose(browser, 0, "all")
    assert choose(browser, 1, "</script>") == [1299]
    choose(browser, 1, "all")
    assert type_in(browser, "words", "'> &AMP; \"") == [4, 9, 1299]
    assert type_in(browser, "wanted", "4") == [4]
    assert f"[user]{cue(4)}" in (text := browser.find_element(By.ID, "items").text) and NASTY[:-1] in text
    assert_all_is_quiet(browser)


def test_titles_tell_runs_apart_and_the_plot_names_model_and_hardware(browser, runs):
    titles = []
    for name in ("out", "other"):
        browser.get((runs / name / "report.html").as_uri())
        titles.append(browser.title)
    assert titles[0] != titles[1]
    caption = browser.find_elements(By.CSS_SELECTOR, ".plot text")[-1].text
    assert caption.startswith(f"{runs / 'model'} on ") and "thread" in caption


def test_a_comparison_lists_what_was_lost_and_gained(browser, runs):
    shoal("compare", runs / "out", runs / "other", "--output", runs / "changes.html")
    browser.get((runs / "changes.html").as_uri())
    assert choose(browser, 0, "gained (8)") == [1, 2, 3, 4, 6, 7, 8, 9]
    assert choose(browser, 0, "lost (645)") == list(range(11, 211, 2))
    assert_all_is_quiet(browser)


def test_likelihoods_and_images_of_a_suites_task(browser, tmp_path):
    shutil.copyfile(IMAGE, tmp_path / "a #1?.png")
    items = [{"question": "Pet?", "choices": ["cat", "a dog"], "answer": "A", "image": "a #1?.png"}] * 50
    (tmp_path / "one.toml").write_text('[[tasks]]\nname = "pets"\ntitle = "<b>Pets"\npublished = 50')
    flags = ["--choose-by", "likelihood", "--max-crops", 1, "--suite", tmp_path / "one.toml"]
    shoal(*eval_flags(tmp_path, MOLMO, items, "multiple_choice", *flags))
    browser.get((tmp_path / "out/report.html").as_uri())
    browser.find_element(By.LINK_TEXT, "<b>Pets").click()
    assert type_in(browser, "wanted", "49") == [49]
    totals = from_lines((tmp_path / "out/pets/predictions.jsonl").read_text())[49]["log_likelihoods"]
    article = browser.find_element(By.TAG_NAME, "article")
    assert f"a dog {totals[1]:.3f} {totals[1] / 5:.3f}" in article.text
    assert "tokens]<im_col><im_end> User: Pet? Assistant:" in article.text
    image = article.find_element(By.TAG_NAME, "img")
    browser.execute_script("arguments[0].scrollIntoView()", image)
    WebDriverWait(browser, 6, 0.02).until(lambda _: image.get_property("naturalWidth") == 213)
    assert_all_is_quiet(browser)
