"""Read-only containers, so that a caller cannot corrupt a model through the values that it returns.

They subclass `list` and `dict`, so they compare, slice and serialize as those do. A copy is an ordinary container.
"""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _reject_mutation(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("This container belongs to a model and is read-only. Modify a copy, from list() or dict().")


class ReadOnlyList[T](list[T]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _reject_mutation
    append = clear = extend = insert = pop = remove = reverse = sort = _reject_mutation

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)


class ReadOnlyDict[K, V](dict[K, V]):
    __setitem__ = __delitem__ = __ior__ = _reject_mutation
    clear = pop = popitem = setdefault = update = _reject_mutation

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def freeze_array(array: Any) -> Array:
    """Return a read-only view of `array`."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def freeze_arrays(arrays: Mapping[str, Any]) -> Mapping[str, Array]:
    return ReadOnlyDict({name: freeze_array(array) for name, array in arrays.items()})
