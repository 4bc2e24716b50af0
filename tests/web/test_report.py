import csv
import io
import json
import platform

from pilotage.inspection import bill
from pilotage.inspection.bill import Span
from pilotage.web import cores, figures


def usage(**measured):
    zeros = "attempts done seconds core_seconds lost_core_seconds longest peak busy memory time"
    zeros += " too_short too_small"
    return {"step": "align", "cores": 8, **dict.fromkeys(zeros.split(), 0), **measured}


def test_a_suggestion_leaves_room_above_what_was_measured():
    measured = usage(done=5, longest=610, peak=3 * 2**30, busy=2.1)
    assert figures.suggest(measured) == (2, "4GB", "16m")
    assert figures.suggest(usage(done=1, longest=1, peak=90 * 2**20)) == (None, "150MB", "1m")
    assert figures.suggest(usage()) == (None, None, None)


def test_pages_of_one_step_add_up():
    pages = [usage(done=2, seconds=4, peak=9), usage(done=1, seconds=5, peak=3, longest=5)]
    assert figures.by_step(pages) == [usage(done=3, seconds=9, peak=9, longest=5)]


def test_a_node_whose_worker_restarted_is_granted_once():
    allocation = {"name": "a", "started": 100, "ended": 200}
    on = {"allocation": "a", "cores": 4, "joined": 150, "ended": None}
    by_hand = {"id": "h", "allocation": "", "node": "h", "cores": 2, "joined": 250, "ended": None}
    workers = [on | {"id": w, "node": node} for w, node in ("1a", "2a", "3b")]
    assert bill.granted([allocation], [*workers, by_hand], end=300) == 2 * 400 + 100


def test_the_report_and_the_exports_keep_users_text_as_text(finished):
    assert finished.pilotage("report", "run", check=True).stdout == "run/report.html\n"
    page = (finished.folder / "run/report.html").read_text()
    assert "&lt;img src=x" in page
    assert "<img" not in page
    assert "<script" not in page
    assert page.count("data-job=") == 4
    assert "core-hours granted" in page
    assert f'Python on nodes</td><td data-head="Version">{platform.python_version()}<' in page

    jobs = json.loads(finished.pilotage("report", "run", "--json", check=True).stdout)
    assert sorted(job["state"] for job in jobs) == ["done", "done", "done", "failed"]
    assert "=1+1" in [job["name"] for job in jobs]
    exported = finished.pilotage("report", "run", "--csv", check=True).stdout
    assert "'=1+1" in [row["name"] for row in csv.DictReader(io.StringIO(exported))]


def test_a_wrong_output_is_wrong_usage_and_a_dash_is_standard_output(finished):
    for output, fix in (("jobs.csv", "Add --csv"), ("absent/r.html", "another file with -o")):
        refused = finished.pilotage("report", "run", "-o", output)
        assert refused.returncode == 2
        assert fix in refused.stderr
    assert finished.pilotage("report", "run", "-o", "-").stdout.startswith("<!doctype html>")


def test_almost_a_second_is_not_written_with_an_exponent():
    assert figures.seconds(0.9999) == "1 s"


def test_cores_are_averaged_over_each_stretch_of_the_plot():
    spans = [Span(0, 10, 4), Span(5, 6, 10), Span(25, 30, 2)]
    assert cores.means(spans, [0, 10, 20, 30]) == [5, 0, 1]
