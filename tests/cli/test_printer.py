from pilotage.cli.display.printer import Printer
from pilotage.ledger import directory
from pilotage.ledger.reader import Reader


def test_only_the_jobs_that_printed_are_asked_for_their_output(local, capfd):
    local.write("jobs.txt", "true\necho second\n:")
    local.pilotage("run", "jobs.txt", "--run", "run", check=True)
    asked = set()

    with Reader(directory.find("run").layout) as reader:

        def query(name, **arguments):
            asked.add(arguments["job"])
            return reader.query(name, **arguments)

        printer = Printer(query, None, headings=False)
        assert [printer.catch_up(job) for job in reader.items("jobs")] == [False] * 3

    assert asked == {2}
    assert capfd.readouterr().out == "second\n"
