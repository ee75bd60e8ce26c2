import shutil

import nbformat
from playwright.sync_api import expect


def get_lines(plot):
    return next(layer["data"]["ys"] for layer in plot["layers"] if layer["glyph"] == "MultiLine")


def test_a_running_run_is_followed(tab, server, write_gaussian_run):
    sent_frames = []
    tab.page.on("websocket", lambda socket: socket.on("framesent", lambda frame: sent_frames.append(str(frame))))
    tab.open_url(server.get_url())
    tab.expect_text("welcome", "No runs yet")
    assert not server.directory.exists()
    writer = write_gaussian_run(server.directory / "live", finish=False)
    for step in (10, 20):
        writer.report("train model", step, 100, training_loss=50 / step, validation_loss=60 / step)
    expect(tab.get_row("live")).to_contain_text("train model20%")
    clock = tab.get_row("live").locator("[tabulator-field=status] small")
    expect(clock).not_to_have_text(clock.text_content())
    tab.get_plots("losses", lambda plots: get_lines(plots[0]) == [[5, 2.5], [6, 3]])
    writer.report("train model", 30, 100, training_loss=1, validation_loss=2)
    tab.get_plots("losses", lambda plots: get_lines(plots[0])[1] == [6, 3, 2])
    tab.click_option("model", "model")
    expect(tab.page.locator(".card.losses")).to_have_count(0)
    writer.lock.release()
    expect(tab.get_row("live").locator(".pill")).to_have_text("killed")
    # A change of the run list's selection would restore the default loss curves.
    assert sent_frames and not [frame for frame in sent_frames if '"attr":"indices"' in frame]


def test_listing_choosing_and_comparing(tab, server, write_gaussian_run):
    write_gaussian_run(server.directory / "<i>bad", status="failed", error="<script>alert(1)</script> diverged")
    shutil.copytree(server.directory / "<i>bad", server.directory / "torn")
    (server.directory / "torn" / "run.json").write_text("{")
    for seed, width in ((0, 8), (2, 8), (5, 16)):
        path, point = server.directory / "scan" / f"s{seed}", {"width": width}
        fields = {"settings": point, "sweep": "scan", "point": point, "status": "finished"}
        writer = write_gaussian_run(path, seed, finish=False, **fields)
        for step in (1, 2):
            writer.report("train model", step, 2, training_loss=1, validation_loss=(1 + seed) / step)
        writer.close()
    page = tab.page
    tab.open_url(server.get_url())
    expect(tab.get_row("torn")).to_contain_text("run.json is missing or damaged")
    expect(tab.get_row("<i>bad")).to_contain_text("<script>alert(1)</script> diverged")
    with tab.expect_new_view():
        tab.get_row("scan/s5").locator("input").uncheck()
    expect(page.locator(".card:not(.list)")).to_have_count(0)

    with tab.expect_new_view():
        tab.get_row("scan/s0").get_by_text("AUC 0.6000").click()
    expect(page.locator(".card.sweep tbody tr").first).to_contain_text("82 of 20.61000.0141")
    with tab.expect_new_view():
        tab.get_row("scan/s5").locator("input").check()
    expect(page.locator(".differences tbody tr")).to_have_text(["seed05", "width816"])
    assert tab.download_file("differences", "LaTeX").count(rb"\\") == 3
    assert tab.get_plots("overlay-1")[0]["legend"][2].startswith("model · scan/s5")
    (losses,) = tab.get_plots("losses")
    assert losses["legend"] == ["scan/s0", "scan/s5"] and get_lines(losses) == [[1, 0.5], [6, 3]]

    tab.enter_text("filter", "finished")
    expect(page.locator("[data-run]")).to_have_text(["scan/s5", "scan/s2", "scan/s0"])
    tab.select_option("order", "Nearest to the floor")
    expect(page.locator("[data-run]")).to_have_text(["scan/s0", "scan/s2", "scan/s5"])
    expect(page.locator(".tabulator-selected [data-run]")).to_have_text(["scan/s0", "scan/s5"])
    tab.enter_text("filter", "s5")
    expect(page.locator(".tabulator-selected [data-run]")).to_have_text(["scan/s5"])
    tab.assert_equals_fresh_load()

    with tab.expect_new_view():
        page.locator("nav").get_by_role("link", name="Histograms").click()
    legend = tab.get_plots("histogram")[0]["legend"]
    assert [entry.split(" · χ²")[0] for entry in legend[1:]] == ["model · scan/s0", "model · scan/s5"]


def test_the_executed_notebook_shows_and_runs_nothing(tab, server, smoke_run):
    shutil.copytree(smoke_run("toys"), server.directory / "toys")
    notebook = nbformat.read(server.directory / "toys" / "notebook.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_markdown_cell("<script>document.title = 'ran'</script>"))
    nbformat.write(notebook, server.directory / "toys" / "notebook.ipynb")
    tab.open_url(server.get_url())
    with tab.page.expect_popup() as popup:
        tab.page.get_by_role("link", name="Notebook").click()
    expect(popup.value.locator("img").first).to_be_visible()
    popup.value.wait_for_load_state()
    expect(popup.value).to_have_title("toys")
    popup.value.close()
