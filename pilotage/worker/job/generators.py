"""Gives each call freshly seeded global random generators.

Otherwise one call's `seed(0)`, or a module's, would make later calls repeat each other's draws in
every process. Seeding is slow beside a trivial call, so it is skipped while a generator still gives
the same numbers as a private twin, which shows that nothing has used it.
"""

import os
import sys
from typing import Any

_TWINS = {"random": "Random", "numpy.random": "RandomState"}


class Generators:
    def __init__(self) -> None:
        self._twins: dict[str, Any] = dict.fromkeys(_TWINS)

    def _used(self) -> list[str]:
        used = []
        for name, twin in self._twins.items():
            module = sys.modules.get(name)
            if module is not None and (twin is None or module.random() != twin.random()):
                used.append(name)
        return used

    def refresh(self) -> None:
        for name in self._used():
            module, entropy = sys.modules[name], os.urandom(16)
            seed = entropy if name == "random" else list(memoryview(entropy).cast("I"))
            twin = self._twins[name] = self._twins[name] or getattr(module, _TWINS[name])(0)
            module.seed(seed)
            twin.seed(seed)

    def leave_used_alone(self) -> None:
        """After `setup`, which seeds a generator on purpose. This must not draw from one."""
        for name, twin in list(self._twins.items()):
            module = sys.modules.get(name)
            if module is not None and (twin is None or _state(module) != _state(twin)):
                del self._twins[name]


def _state(generator: Any) -> Any:
    if hasattr(generator, "getstate"):
        return generator.getstate()
    import pickle

    return pickle.dumps(generator.get_state(legacy=False))
