import pytest

from tests.support.examples import copy_example


@pytest.mark.slow
def test_the_urgent_stream_finishes_while_most_of_the_other_waits(local):
    copy_example(local, "priorities")
    urgent, left, bulk = local.run(local.interpreter, "streams.py", check=True).stdout.splitlines()
    assert urgent == "urgent: 168 primes below 1,000"
    assert int(left.split()[0]) > 500
    assert bulk == "bulk: 9592 primes below 100,000"
