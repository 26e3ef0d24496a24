"""The dashboard of a user's own client."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import zarr

from elor_dask import ELOR, OrdinalLogistic, fit
from elor_dask.execution.jobs import Job
from tests.cluster.support import PATIENCE, At, program, slow, wait_until
from tests.helpers import chunked, ordinal_data


def spans_and_labels(dask_scheduler):
    spans = dask_scheduler.extensions["spans"].spans.values()
    return {span.name: {group.prefix.name for group in span.groups} for span in spans}


def test_each_stage_has_a_span_and_readable_task_names(client, job):
    X, y = (zarr.open_array(job.data / name, mode="r") for name in "Xy")
    ELOR(fusion="product").fit(X, y)
    found = client.run_on_scheduler(spans_and_labels)
    assert {"pass_1", "pass_1_merge"} <= found["fit", "pass 1"]
    assert {"pass_2", "pass_2_merge"} <= found["fit", "pass 2"]


def latest_job(dask_scheduler):
    *_, status = dask_scheduler.plugins["elor-jobs"].by_job.values()
    return status


def test_the_incremental_solvers_rounds_count_as_a_pass(client, sample_rows):
    sample_rows(400)
    model = OrdinalLogistic(solver="incremental").fit(*chunked(*ordinal_data(), 200))
    wait_until(lambda: client.run_on_scheduler(latest_job).outcome == "finished")
    assert client.run_on_scheduler(latest_job).n_passes == model.n_passes_ == 1


@slow
def test_the_page_follows_a_fit_in_a_browser(client, job, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    expect, chromium = playwright.expect, program("chromium")
    held, released = Event(), Event()

    def hold():
        held.set()
        assert released.wait(PATIENCE)

    def run():
        with client.as_current():
            return fit(
                job.data,
                tmp_path / "<b>.zarr",
                ELOR(fusion="product"),
                _job=Job(At("pass 3", hold)),
            )

    expect.set_options(timeout=PATIENCE * 1000)
    with ThreadPoolExecutor(1) as pool, playwright.sync_playwright() as driver:
        fitting = pool.submit(run)
        try:
            page = driver.chromium.launch(executable_path=chromium).new_page()
            page.set_default_timeout(PATIENCE * 1000)
            wait_until(lambda: held.is_set() or fitting.done())
            assert held.is_set(), fitting.result()
            page.goto(client.dashboard_link)
            page.get_by_role("link", name="Elor").click()
            status = page.locator("section").first
            expect(status.locator("h2")).to_have_text("fit <b>.zarr running")
            expect(status.locator(".passes")).to_have_text("2")
            assert int(status.locator(".rate").inner_text().replace(",", "")) > 0
            expect(status.locator(".legend li")).to_contain_text([f"member {k}" for k in "123"])
            expect(status.locator("circle")).to_have_count(3)
        finally:
            released.set()
        fitted = fitting.result()
        expect(status.locator(".outcome")).to_have_text("finished")  # with no reload
        expect(status.locator(".passes")).to_have_text(str(fitted.n_passes_))
        distances = [float(text.split()[-1]) for text in status.locator("li").all_inner_texts()]
        assert len(distances) == 3 and max(distances) <= 0.01
