"""Where a study's runs go: this process, a pool of processes on this machine, or a Ray cluster."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import loky
import torch

from srcaps_lib.base.errors import BusyError, Interrupted, StorageError
from srcaps_lib.base.hardware import find_device, memory_of, using_threads
from srcaps_lib.base.progress import Progress
from srcaps_lib.config import Settings
from srcaps_lib.runs import behaviour
from srcaps_lib.training import cluster
from srcaps_lib.training.completion import Outcome, complete
from srcaps_lib.training.job import Job
from srcaps_lib.training.shipping import pack, unpack

_POLL_SECONDS = 1
_USABLE_MEMORY = 0.8
_STEPS_WORTH_A_PROCESS = 100  # For fewer, starting it would take longer than the run.


@dataclass(frozen=True)
class Capacity:
    """How many runs train at once, and with what. It ignores which are finished, so a resumed study rounds alike."""

    workers: int
    threads: int
    devices: tuple[str, ...]  # Workers take them in turn.

    @classmethod
    def for_study(cls, settings: Settings, runs: int, run_memory: float) -> "Capacity":
        cores = min(torch.get_num_threads(), loky.cpu_count())
        if settings.ray_address:
            return cls(settings.workers or runs, cores, (settings.device,))
        device = find_device(settings.device)
        devices, usual = tuple[str, ...]([str(device)]), 1
        if device.type == "cuda" and ":" not in settings.device and settings.devices == 1:
            devices = tuple(f"cuda:{index}" for index in range(torch.cuda.device_count()))
            usual = len(devices) * int(1 / settings.gpus_per_run) if settings.gpus_per_run else 1
        elif device.type == "cpu" and settings.devices == 1:
            usual = max(min(cores, int(_USABLE_MEMORY * memory_of(device) // run_memory)), 1)
        workers = min(settings.workers or usual, runs)
        return cls(workers, max(cores // workers, 1), devices[:workers])

    @property
    def workers_per_device(self) -> int:
        return -(-self.workers // len(self.devices))


class _NotPortable(Exception):
    """A job's code cannot be sent to another process, or does something else there."""


def _start_worker(parent: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its workers itself.
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _work(packed: bytes, threads: int, may_wait: bool) -> Outcome:
    torch.set_num_threads(threads)
    try:
        job: Job = unpack(packed)
        # This process imported its modules anew, so it sees edits that the sender's kernel has not loaded.
        pairs = [(behaviour.of_metric(key), sent) for key, sent in job.metrics.items()]
        if not all(behaviour.agree(*pair) for pair in [*pairs, (behaviour.of_recipe(job.recipe), job.behaviour)]):
            raise ValueError("its code does something else there, as after an edit that is not loaded here")
    except Exception as error:
        raise _NotPortable(str(error)) from None
    return complete(job, wait=may_wait)


class Workers:
    """Completes batches of jobs. Its processes start when first needed, and end with the `with` block."""

    def __init__(self, settings: Settings, capacity: Capacity, exits: ExitStack) -> None:
        self.settings, self.capacity, self.exits = settings, capacity, exits
        # One pool for each worker, so that each keeps its GPU, and one that is killed costs no other run.
        self.pools: dict[int, loky.ProcessPoolExecutor] = {}
        self.send: Callable[[int, Job, bool], Future[Outcome]] = self._to_pool
        if settings.ray_address:
            self.send = partial(self._to_cluster, exits.enter_context(cluster.connected(settings)))

    def _to_pool(self, slot: int, job: Job, may_wait: bool) -> Future[Outcome]:
        if slot not in self.pools:
            threads = {"OMP_NUM_THREADS": str(self.capacity.threads)}
            self.pools[slot] = loky.ProcessPoolExecutor(
                1, initializer=_start_worker, initargs=(os.getpid(),), env=threads
            )
            self.exits.callback(self.pools[slot].shutdown, kill_workers=True)
        device = self.capacity.devices[slot % len(self.capacity.devices)]
        placed = job.settings.model_copy(update={"device": device})
        job = replace(job, settings=placed, gpu_share=1 / self.capacity.workers_per_device)
        return self.pools[slot].submit(_work, _packed(job), self.capacity.threads, may_wait)

    def _to_cluster(self, resources: dict[str, float], slot: int, job: Job, may_wait: bool) -> Future[Outcome]:
        """Ray retries a lost worker's job, which resumes from its checkpoint."""
        import ray

        task = ray.remote(num_cpus=resources["cpu"], num_gpus=resources["gpu"], max_retries=cluster.LOST_WORKER_RETRIES)
        packed = _packed(replace(job, gpu_share=resources["gpu"] or 1))
        return task(_work).remote(packed, int(resources["cpu"]), may_wait).future()

    def complete(self, jobs: dict[str, Job]) -> dict[str, Outcome]:
        """`jobs` are by the label that progress shows."""
        batch = _Batch(self, jobs)
        try:
            batch.run_to_end()
        except KeyboardInterrupt:
            done = [label for label, job in batch.jobs.items() if job.run.is_done]
            raise Interrupted(
                f"Interrupted. {len(done)} of {len(batch.jobs)} runs are finished{': ' * bool(done)}{'; '.join(done)}. "
                "Run it again to resume the others from their checkpoints."
            ) from None
        return batch.outcomes


@contextmanager
def open_workers(settings: Settings, capacity: Capacity) -> Iterator[Workers]:
    with ExitStack() as exits:
        yield Workers(settings, capacity, exits)


def _packed(job: Job) -> bytes:
    try:
        return pack(job)
    except Exception as error:  # Whatever users' code refers to may refuse in its own way.
        raise _NotPortable(str(error)) from None


class _Batch:
    def __init__(self, workers: Workers, jobs: dict[str, Job]) -> None:
        self.workers, self.jobs = workers, jobs
        self.outcomes: dict[str, Outcome] = {}
        self.reused = {label for label, job in jobs.items() if job.run.is_done}
        self.progress = Progress(sum(map(self._steps, jobs)))
        self.progress.shares.update({label: self._steps(label) for label in self.reused})
        # Runs that another process holds go to the end and then wait, so two jobs with one study share the work.
        self.busy: set[str] = set()

    def run_to_end(self) -> None:
        workers, settings = self.workers, self.workers.settings
        lacking = [label for label in self.jobs if label not in self.reused]
        is_worth_it = settings.workers or sum(map(self._steps, lacking)) >= _STEPS_WORTH_A_PROCESS * len(lacking)
        spreads = workers.capacity.workers > 1 and len(lacking) > 1 and is_worth_it
        # The longest go first, so that no worker is left with one at the end.
        queue = list(self.jobs)
        if settings.ray_address or spreads:
            queue = self._spread(sorted(queue, key=self._steps, reverse=True))
        while queue:
            label = queue.pop(0)
            with using_threads(workers.capacity.threads):
                work = partial(complete, self.jobs[label], partial(self._observe, label), label in self.busy)
                self._take(label, work, queue)

    def _spread(self, queue: list[str]) -> list[str]:
        """Returns the runs that only this process can do."""
        running: dict[Future[Outcome], tuple[int, str]] = {}
        left: list[str] = []
        while queue or running:
            free = set(range(self.workers.capacity.workers)) - {slot for slot, _ in running.values()}
            for slot in sorted(free)[: len(queue)]:
                label, future = queue.pop(0), Future[Outcome]()
                try:
                    future = self.workers.send(slot, self.jobs[label], label in self.busy)
                except _NotPortable as error:
                    future.set_exception(error)
                running[future] = slot, label
            for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                slot, label = running.pop(future)
                try:
                    self._take(label, partial(self._result, future, slot), queue)
                except _NotPortable as error:
                    print(f"{label} cannot go to a worker ({error}), so this process will train it.", flush=True)
                    left.append(label)
            for _, label in running.values():
                with suppress(StorageError):  # The run's own worker reports that.
                    if label not in self.reused and self.jobs[label].run.is_started:
                        self._observe(label, self.jobs[label].run.step)
        return left

    def _result(self, future: Future[Outcome], slot: int) -> Outcome:
        error = future.exception()
        if isinstance(error, _NotPortable | BusyError | StorageError):
            raise getattr(error, "cause", error) from None  # Ray's wrapper has a traceback in its message.
        if error is None:
            return future.result()
        self.workers.pools.pop(slot, None)
        return f"Its worker was lost ({type(error).__name__}), perhaps for lack of memory. The next attempt resumes it."

    def _take(self, label: str, get: Callable[[], Outcome], queue: list[str]) -> None:
        try:
            outcome = self.outcomes[label] = get()
        except BusyError:
            print(f"Another worker or job is training {label}. This one will wait for it last.", flush=True)
            self.busy.add(label)
            queue.append(label)
            return
        ending = f"failed. {outcome}" if isinstance(outcome, str) else "reused" if label in self.reused else "finished"
        self.progress.finish(label, f"{label}: {ending}", self._steps(label))

    def _steps(self, label: str) -> int:
        return self.jobs[label].recipe.budget.steps

    def _observe(self, label: str, step: int, history: object = None) -> None:
        self.progress.update(label, step, f"{label}: step {step:,} of {self._steps(label):,}")
