"""The environment variables that go to a node which shares no files.

Such a node may belong to anyone, and a login environment holds tokens. So it gets only the
variables that a job's own code or command names.
"""

import functools
import json
from collections.abc import Sequence

from pilotage.ledger.definitions import Definitions
from pilotage.patterns import variables
from pilotage.wire.messages import Context, Extra


def without_login(context: Context) -> Context:
    """Thread counts stay, since libraries read them without the job naming them."""
    counts = {
        name: value
        for name, value in context.environment.items()
        if name.endswith(("_NUM_THREADS", "_MAXIMUM_THREADS", "GOMAXPROCS")) and value[:1].isdigit()
    }
    return context._replace(environment=counts)


class NamedVariables:
    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._context_of = functools.lru_cache(64)(definitions.context_of)

    def add(
        self, specs: Sequence[str], payloads: Sequence[bytes], extras: Sequence[Extra | None]
    ) -> list[Extra | None]:
        """The jobs' extras, each with the variables that its job names."""
        completed = list(extras)
        for index, name in enumerate(specs):
            spec = self._definitions[name]
            names = set(spec.named)
            if spec.shell:
                names |= variables.mentioned(json.loads(payloads[index])["command"])
            if names:
                login = self._context_of(name).environment
                own = (each for each in names & login.keys() if not variables.describes_host(each))
                if found := {each: login[each] for each in own}:
                    completed[index] = {**(extras[index] or {}), "environment": found}
        return completed
