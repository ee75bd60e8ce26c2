import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from surrogate_core.events import bundled_sample, read_events, write_events
from surrogate_core.execution.jobs import JobQueue
from surrogate_core.physics.observables import collider_observables
from surrogate_core.runs import Run


def fill_field(tab, name, text):
    tab.page.locator(f".field-{name} input").fill(text)


def test_from_an_empty_directory_to_a_sampled_file(tab, server, tmp_path):
    events_file = tmp_path / "my events.parquet"
    write_events(events_file, read_events(bundled_sample("w2j"))[:3000])
    page, queue = tab.page, JobQueue(server.directory)
    tab.open_url(server.get_url())
    with tab.expect_new_view():
        page.get_by_role("link", name="Start a first run").click()
    tab.select_option("preset", "smoke: checks the installation")
    tab.expect_text("field-ensemble", "Bootstrap replicas")
    for name, text in {"events": "missing.lhe", "seed": "-1", "name": "../outside"}.items():
        fill_field(tab, name, text)
    tab.get_button("Start").click()
    tab.expect_text("field-events", "missing.lhe")
    tab.expect_text("field-seed", "greater than or equal to 0")
    tab.expect_text("field-name", "Use up to 60 letters")
    assert not server.directory.exists()

    for name, text in {"events": str(events_file), "name": "first", "seed": "3"}.items():
        fill_field(tab, name, text)
    page.keyboard.press("Tab")
    tab.expect_text("message", "The run continues")  # removing the errors moves the button
    with tab.expect_new_view():
        tab.get_button("Start").dblclick()
    assert [job.run for job in queue.list_jobs().values()] == ["first"]
    tab.wait_until((server.directory / "first" / "run.json").exists)
    tab.get_button("Stop").click()
    expect(tab.get_row("first")).to_contain_text("interrupted")
    tab.get_button("Resume").click()
    expect(tab.get_row("first")).to_contain_text("finished", timeout=600_000)
    record = Run(server.directory / "first").record
    assert (record.seed, record.settings["preset"], record.data["events"].events) == (3, "smoke", 3000)

    with tab.expect_new_view():
        page.locator(".actions").get_by_role("link", name="Fit").click()
    tab.expect_text("verdict", "Cross-section")
    assert tab.get_plots("cross-sections")[0]["y"].endswith("[pb/GeV]") and tab.get_plots("trees")
    fill_field(tab, "region", "ptj1>100")
    page.keyboard.press("Enter")
    expect(page.locator(".field-region .error")).to_contain_text("Did you mean 'pt_j1'?")
    fill_field(tab, "region", "")
    tab.select_option("cut", "pT(j₁)")
    tab.enter_text("cut_from", "60")
    with tab.expect_new_view():
        tab.get_button("Compute yield").click()
    tab.expect_text("yield", re.compile(r"Training events: [\d,]+ of 3,000"))
    headline = page.locator(".yield h2").inner_text()
    tab.expect_text("cross-sections", "The pale band in a model's colour")
    tab.get_button("Sample to a file").click()
    fill_field(tab, "event_count", "many")
    tab.get_button("Sample").click()
    tab.expect_text("field-event_count", "'many' is not a whole number")
    tab.get_button("Sample this region").click()
    expect(page.locator(".field-selection input")).to_have_value("pt_j1>=60")
    fill_field(tab, "event_count", "2e2")
    tab.get_button("Sample").dblclick()
    (tmp_path / "sampled.parquet").write_bytes(tab.download_file("actions", ".parquet"))
    sampled = read_events(tmp_path / "sampled.parquet")
    assert len(sampled) == 200 and collider_observables(sampled).values["pt_j1"].min() >= 60
    cross_section, error = map(float, re.match(r"pt_j1>=60: (\S+) ± (\S+) pb", headline).groups())
    assert cross_section == pytest.approx(sampled.metadata.cross_section_pb, abs=error / 10)
    assert error == pytest.approx(sampled.metadata.cross_section_error_pb, rel=0.05)
    assert [job.kind for job in queue.list_jobs().values()] == ["run", "sample"]

    with tab.expect_new_view():
        tab.get_button("Run again with changes").click()
    expect(page.locator(".field-events input")).to_have_value(str(events_file))
    expect(page.locator(".field-seed input")).to_have_value("3")
    expect(page.locator(".field-steps input")).to_have_value("")


def test_resuming_asks_for_an_event_file_that_it_cannot_find(tab, server, stored_runs):
    shutil.copytree(stored_runs / "fit", server.directory / "moved")
    record_file = server.directory / "moved" / "run.json"
    record = json.loads(record_file.read_text())
    record["settings"]["events"], record["status"] = "elsewhere.lhe", "interrupted"
    record_file.write_text(json.dumps(record))
    tab.open_url(server.get_url())
    with tab.expect_new_view():
        tab.get_button("Resume").click()
    expect(tab.page.locator(".field-events .error")).to_contain_text("elsewhere.lhe")
    expect(tab.page.locator(".field-seed input")).to_be_disabled()


def test_a_report_is_made_and_opens(tab, server, write_gaussian_run):
    write_gaussian_run(server.directory / "my run")
    tab.open_url(server.get_url())
    tab.get_button("Make a report").click()
    with tab.page.expect_popup() as popup:
        tab.page.get_by_role("link", name="report.html").click()
    expect(popup.value.locator("canvas").first).to_be_attached()
    popup.value.close()
