"""Runs seeds, and prints the story of the first that fails."""

import argparse
import sys
import time
import traceback

from tests.simulation.scenario import play, prepare

_PROGRESS = 1000


def main(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--story", action="store_true", help="print every seed's story")
    parser.add_argument("--keep-going", action="store_true", help="list every seed that fails")
    options = parser.parse_args(arguments)
    began, played, failed, attempts, takeovers = time.monotonic(), 0, 0, 0, 0

    def report():
        print(
            f"{played:,} seeds from {options.first}, {failed} failed: {attempts:,} attempts under "
            f"{takeovers:,} dispatchers, in {time.monotonic() - began:.0f} s "
            f"({time.process_time():.0f} s of CPU)",
            flush=True,
        )

    for seed in range(options.first, options.first + options.seeds):
        if played and time.monotonic() - began > options.seconds:
            break
        if played and played % _PROGRESS == 0:
            report()
        world = prepare(seed)
        played += 1
        try:
            play(world)
        except Exception as error:
            failed += 1
            if not options.keep_going:
                print(world.story(), traceback.format_exc(), sep="\n")
                print(f"Seed {seed} failed. To replay it: {parser.prog} --first {seed} --seeds 1")
                return 1
            print(f"Seed {seed} failed: {error!r}", flush=True)
        attempts += len(world.promises.attempts)
        takeovers += world.holder.epoch
        if options.story:
            print(world.story())
    report()
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
