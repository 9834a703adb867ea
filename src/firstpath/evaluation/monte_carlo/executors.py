"""Mapping jobs over a thread pool or a Dask cluster, with a bounded number of results in memory."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from types import ModuleType
from typing import Any

from firstpath.core.errors import InputError
from firstpath.utils.parallel import get_core_count

PENDING_JOBS_PER_THREAD = 3
CLUSTER_TIMEOUT_S = 20


def map_on_threads[Job, Result](
    function: Callable[[Job], Result], jobs: Iterable[Job]
) -> Iterator[tuple[Job, Result]]:
    """Yield ``(job, function(job))`` in order. An exception or an interrupt cancels the pending jobs."""
    thread_count = get_core_count()
    pool = ThreadPoolExecutor(thread_count)
    try:
        buffer_size = thread_count * PENDING_JOBS_PER_THREAD
        yield from pool.map(lambda job: (job, function(job)), jobs, buffersize=buffer_size)
    finally:
        pool.shutdown(cancel_futures=True)


def map_on_cluster[Context, Job, Result](
    scheduler: str,
    function: Callable[[Context, Job], Result],
    context: Context,
    jobs: Iterable[Job],
    local_modules: Iterable[ModuleType] = (),
) -> Iterator[tuple[Job, Result]]:
    """Yield ``(job, function(context, job))`` in order of completion. A lost worker's jobs are retried.

    Classes and functions of `local_modules` are sent by value, so the workers need not import them.
    """
    with connect_to_cluster(scheduler) as client:
        from dask import config
        from distributed import as_completed

        # Scattered data would be lost with its worker. The scheduler can recompute a task.
        with config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            context_future = client.submit(
                pickle.loads, _serialize_context(context, local_modules), pure=False
            )
        pending: dict[Any, Job] = {}
        completed, jobs = as_completed(loop=client.loop), iter(jobs)
        while True:
            capacity = max(1, sum(client.nthreads().values())) * PENDING_JOBS_PER_THREAD - len(pending)
            for job in islice(jobs, max(capacity, 0)):
                future = client.submit(function, context_future, job, pure=False)
                pending[future] = job
                completed.add(future)
            if not pending:
                return
            future = next(completed)
            yield pending.pop(future), future.result()


def connect_to_cluster(scheduler: str) -> Any:
    """Return a Dask client for the address `scheduler`, once the cluster has a worker."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("scheduler requires Dask: pip install 'dask[distributed]'") from None
    try:
        client = Client(scheduler, timeout=CLUSTER_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    try:
        client.wait_for_workers(1, timeout=CLUSTER_TIMEOUT_S)
    except TimeoutError:
        client.close()
        raise InputError(f"the Dask scheduler at {scheduler} has no workers") from None
    return client


def _serialize_context(context: object, local_modules: Iterable[ModuleType]) -> bytes:
    import cloudpickle  # type: ignore[import-untyped]

    registered = cloudpickle.list_registry_pickle_by_value()
    modules = {module for module in local_modules if module.__name__ not in registered}
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(context)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"with a scheduler, every entry of methods must be picklable: {error}") from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
