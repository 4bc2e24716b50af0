from xml.etree import ElementTree

from benchmarks import plot, table


def noop(peer, *rates):
    return [{"peer": peer, "work": "noop", "tasks": 9, "tasks_per_s": rate} for rate in rates]


RECORDS = [
    *noop("pilotage", 1, 12_000, 13_000),
    *noop("ray", 1000),
    *noop("dask", 400),
    *noop("pool", 24_000),
]


def test_medians_are_judged_against_the_best_networked_peer():
    lines = table.render(RECORDS).splitlines()

    assert "| noop | rate ÷ the fastest networked peer's (ray) | 12 | ≥ 10 | met |" in lines
    assert "| noop | rate ÷ `ProcessPoolExecutor`'s | 0.5 | > 1 | **missed** |" in lines


def test_what_was_not_measured_is_neither_met_nor_missed():
    targets, peers = table.render([]).split("\n\n")

    assert all(row.endswith("| not run |") for row in targets.splitlines()[2:])
    assert "| ray | not run |" in peers
    assert plot.draw([]) == ""


def test_the_plot_s_bars_are_in_proportion():
    bars = ElementTree.fromstring(plot.draw(RECORDS)).findall("{*}g/{*}rect")

    assert [float(bar.get("width")) for bar in bars] == [220, 110, 9.2, 3.7]


def test_a_ranged_site_is_judged_against_the_quicker_of_the_other_ways():
    records = [
        {"peer": way, "work": "busy-wide", "tasks": 18, "finish_s": seconds, "use": 0.9}
        for way, seconds in (("ranged", 100), ("fixed", 200), ("sbatch", 80))
    ]
    time, use = [line for line in table.render(records).splitlines() if "busy-wide" in line]

    assert time.endswith("| 1.25 | ≤ 1.1 | **missed** |")
    assert use.endswith("| 0.9 | ≥ 0.85 | met |")
