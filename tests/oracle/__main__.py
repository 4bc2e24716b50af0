"""`python -m tests.oracle pipeline script --seeds 2000` plays that many histories of each kind."""

import argparse
import queue
import resource
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.oracle import history, mutations
from tests.oracle.local import player


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.oracle", description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=history.KINDS)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=1, help="how many")
    parser.add_argument("--jobs", type=int, default=4, help="histories to play at once")
    parser.add_argument("--shorten", action="store_true", help="cut each faulty history down")
    parser.add_argument("--brief", action="store_true", help="print one line for each fault")
    parser.add_argument("--exec", action="store_true", help="start every Python anew")
    parser.add_argument("--keep", metavar="DIR", help="leave the projects there")
    parser.add_argument("--without", choices=mutations.REMOVALS, help="remove this rule")
    options = parser.parse_args()
    waiting, began = queue.SimpleQueue(), time.monotonic()
    for seed in range(options.first, options.first + options.seeds):
        for kind in options.kinds:
            waiting.put(history.generate(kind, seed))
    total, jobs = waiting.qsize(), min(options.jobs, waiting.qsize())

    def work(_):
        faults = []
        waiting.put(None)
        with player(preload=not options.exec, mutation=options.without, keep=options.keep) as play:
            for chosen in iter(waiting.get, None):
                if report := play(chosen):
                    if options.shorten:
                        report = history.shorten(chosen, report, play)
                    print(report.text.splitlines()[0] if options.brief else report.text, flush=True)
                    faults.append(report.kind)
        return faults

    with ThreadPoolExecutor(jobs) as threads:
        faults = Counter(kind for found in threads.map(work, range(jobs)) for kind in found)
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    processor = sum(each.ru_utime + each.ru_stime for each in used)
    print(f"{total} histories in {time.monotonic() - began:.0f} s ({processor:.0f} s of CPU time).")
    print(f"Faults: {dict(faults) or 'none'}")
    return bool(faults)


if __name__ == "__main__":
    raise SystemExit(main())
