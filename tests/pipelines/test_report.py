import os
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from raycap.pipelines.catalogue import Model
from raycap.pipelines.data.manifest import Manifest
from raycap.pipelines.evaluation.evaluate import evaluate
from raycap.pipelines.evaluation.report import publish
from raycap.pipelines.tracking import client
from support import tiny
from support.parrots import examples, parrot

MARKUP = "<script>document.title = 'ran'</script> <img src=x>"


@pytest.mark.usefixtures("home")
def test_the_report_stands_alone_and_tallies_a_blind_questionnaire(tmp_path, chromium, monkeypatch):
    (tmp_path / "photo.png").write_bytes(tiny.picture())
    images = examples(*(f"a {n} {MARKUP}" for n in range(40)), image=tmp_path / "photo.png")
    curves = [{"val_cider": 10.0, "train_loss": 3.0}, {"val_cider": 12.0, "train_reward": 50.0}]
    models = [Model(word, replace(parrot(word, images), curves=curves)) for word in ("dog", "cat")]
    with monkeypatch.context() as patch:
        patch.setenv("PATH", os.devnull)  # METEOR is slow, and beside the point
        report = publish(evaluate(models, Manifest("data", images, [])))

    experiment = client().get_experiment_by_name("raycap-evaluations").experiment_id
    logged = [
        client().list_artifacts(r.info.run_id, "reports")
        for r in client().search_runs([experiment])
    ]
    assert [Path(file.path).name for (file,) in logged] == [report.name] * 2

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        assert requests == [report.as_uri()]
        assert page.title() == "raycap: dog on val"
        assert page.locator("li").first.inner_text().endswith(MARKUP)
        assert (page.locator("svg").count(), page.locator(".words img").count()) == (6, 8)

        firsts = page.locator("form .photo + fieldset legend").all_inner_texts()
        assert len(firsts) == 20
        assert {"Dog", "Cat"} < set(firsts)
        page.get_by_role("button").click()
        assert page.locator("#tally").is_hidden()  # until every caption is marked
        for liked in (["Dog"], ["Dog", "Cat"]):  # two people
            page.eval_on_selector_all(
                "fieldset",
                """(all, liked) => all.forEach(one => one.elements[
                     liked.includes(one.querySelector("legend").textContent) ? 0 : 1].click())""",
                liked,
            )
            page.get_by_role("button").click()
        shares = page.locator("#tally td").all_inner_texts()
        assert shares == ["100% (40 of 40)", "50% (20 of 40)", "0% (0 of 40)"]
