"""Communication among the processes that train one run. Usually there is only one."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np


class ProcessGroup:
    """A group of one process. Every worker of a larger group calls the same methods in order.

    Attributes:
        size: The number of workers.
        rank: This worker's index. The chief has rank 0.
    """

    size = 1
    rank = 0

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    def all_reduce_sum(self, value: Any) -> np.ndarray:
        """Return the element-wise sum of every worker's `value`."""
        return np.asarray(value)

    def synchronize_workers(self) -> None:
        """Block until every worker has called this."""
        self.all_reduce_sum(0.0)

    def gather_rows(self, rows: np.ndarray, indices: np.ndarray, row_count: int) -> np.ndarray:
        """Return the array of `row_count` rows of which each worker holds those at `indices`."""
        if self.size == 1:
            return rows
        scattered = np.zeros((row_count, *rows.shape[1:]), rows.dtype)
        scattered[indices] = rows
        return self.all_reduce_sum(scattered)

    def broadcast_object(self, value: Any) -> Any:
        """Return the chief's `value`, which must be serializable as JSON."""
        if self.size == 1:
            return value
        encoded = np.frombuffer(json.dumps(value).encode(), np.uint8).astype("float32")
        length = int(self.all_reduce_sum(float(len(encoded) * self.is_chief)))
        encoded = self.all_reduce_sum(encoded if self.is_chief else np.zeros(length, "float32"))
        return json.loads(encoded.astype(np.uint8).tobytes())

    def broadcast_variables(self, variables: Iterable[Any]) -> None:
        """Assign the chief's values to every worker's `variables`."""
        for variable in variables if self.size > 1 else ():
            value = np.asarray(variable.numpy())
            # Collectives have no kernels for some integer types.
            summand = value if value.dtype.kind == "f" else value.astype("float64")
            variable.assign(self.all_reduce_sum(summand * self.is_chief).astype(value.dtype))

    @contextlib.contextmanager
    def monitor_workers(self) -> Iterator[None]:
        """Raise `WorkerLostError` if a worker fails, and wait for all of them on exit."""
        yield
