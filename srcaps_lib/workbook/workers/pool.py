"""Where a study's runs go: this process, other processes on this machine, or a Ray cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from srcaps_lib.errors import StorageError
from srcaps_lib.workbook.hardware import has_lost_its_gpu, using_threads
from srcaps_lib.workbook.progress import Interrupted, Progress
from srcaps_lib.workbook.settings import Settings
from srcaps_lib.workbook.storage import BusyError
from srcaps_lib.workbook.training.job import Job
from srcaps_lib.workbook.workers import cluster
from srcaps_lib.workbook.workers.capacity import Capacity
from srcaps_lib.workbook.workers.completion import Outcome, complete
from srcaps_lib.workbook.workers.pickling import NotPortable, pack
from srcaps_lib.workbook.workers.processes import POLL_SECONDS, Process, receive, step_reached

_STEPS_WORTH_A_PROCESS = 100  # For fewer, starting it would take longer than the run.


_AFTER_A_CUDA_ERROR = (
    "It was not trained, since a CUDA error has spoilt this process. Repeat the command in a new process or kernel, "
    "and the runs resume. If the error comes back, add -p compile false."
)


class Workers:
    """Completes batches of jobs. Its processes start when first needed, and end with the `with` block."""

    def __init__(self, settings: Settings, capacity: Capacity, exits: ExitStack) -> None:
        self.settings, self.capacity, self.exits = settings, capacity, exits
        # By slot. Each keeps its GPU, and one that is killed costs no other run.
        self.processes: dict[int, Process] = {}
        self.ray_resources = exits.enter_context(cluster.connected(settings)) if settings.ray_address else None

    def send(self, slot: int, job: Job, may_wait: bool) -> Future[Outcome]:
        if self.ray_resources:
            return _to_cluster(self.ray_resources, job, may_wait)
        if slot not in self.processes:
            self.processes[slot] = Process(self.capacity.threads)
            self.exits.callback(self.processes[slot].stop)
        device = self.capacity.devices[slot % len(self.capacity.devices)]
        placed = job.settings.model_copy(update={"device": device})
        job = replace(job, settings=placed)
        return self.processes[slot].submit(complete, job, None, may_wait)

    def retire(self, slot: int) -> None:
        """The slot's next job gets a new process."""
        if process := self.processes.pop(slot, None):
            process.stop()

    def complete(self, jobs: dict[str, Job]) -> dict[str, Outcome]:
        """`jobs` are by the label that progress shows."""
        batch = _Batch(self, jobs)
        try:
            batch.run_to_end()
        except KeyboardInterrupt:
            done = [label for label, job in jobs.items() if job.run.is_done]
            state = f"{len(done)} of {len(jobs)} runs are finished"
            if done:
                state += ": " + "; ".join(done)
            raise Interrupted(
                f"Interrupted. {state}. Run it again to resume the others from their checkpoints."
            ) from None
        return batch.outcomes


@contextmanager
def open_workers(settings: Settings, capacity: Capacity) -> Iterator[Workers]:
    with ExitStack() as exits:
        yield Workers(settings, capacity, exits)


def _to_cluster(resources: dict[str, float], job: Job, may_wait: bool) -> Future[Outcome]:
    """Ray retries a lost worker's job, which resumes from its checkpoint."""
    import ray

    task = ray.remote(num_cpus=resources["cpu"], num_gpus=resources["gpu"], max_retries=cluster.LOST_WORKER_RETRIES)
    packed = pack(job)
    return task(receive).remote(complete, packed, int(resources["cpu"]), None, may_wait).future()


def _without_the_gpu(job: Job) -> Outcome:
    on_cpu = replace(job, settings=job.settings.model_copy(update={"device": "cpu"}))
    return complete(on_cpu) if job.run.is_over else _AFTER_A_CUDA_ERROR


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
        queue = list(self.jobs)
        if settings.ray_address or spreads:
            # The longest go first, so that no worker is left with one at the end.
            queue = self._spread(sorted(queue, key=self._steps, reverse=True))
        while queue:
            label = queue.pop(0)
            work: Callable[[], Outcome]
            work = partial(complete, self.jobs[label], partial(self._observe, label), label in self.busy)
            if any(isinstance(outcome, str) for outcome in self.outcomes.values()) and has_lost_its_gpu():
                work = partial(_without_the_gpu, self.jobs[label])
            with using_threads(workers.capacity.threads):
                self._take(label, work, queue)

    def _spread(self, queue: list[str]) -> list[str]:
        """Returns the runs that only this process can do."""
        running: dict[Future[Outcome], tuple[int, str]] = {}
        left: list[str] = []
        while queue or running:
            free = set(range(self.workers.capacity.workers)) - {slot for slot, _ in running.values()}
            for slot in sorted(free)[: len(queue)]:
                label = queue.pop(0)
                try:
                    future = self.workers.send(slot, self.jobs[label], label in self.busy)
                except NotPortable as error:
                    future = Future()
                    future.set_exception(error)
                running[future] = slot, label
            for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                slot, label = running.pop(future)
                try:
                    self._take(label, partial(self._result, future, slot), queue)
                except NotPortable as error:
                    print(f"{label} cannot go to a worker ({error}), so this process will train it.", flush=True)
                    left.append(label)
            for _, label in running.values():
                step = step_reached(self.jobs[label])
                if step is not None and label not in self.reused:
                    self._observe(label, step)
        return left

    def _result(self, future: Future[Outcome], slot: int) -> Outcome:
        error = future.exception()
        if isinstance(error, NotPortable | BusyError | StorageError):
            raise getattr(error, "cause", error) from None  # Ray's wrapper has a traceback in its message.
        if error is None:
            outcome = future.result()
        else:
            outcome = (
                f"Its worker was lost ({type(error).__name__}), perhaps for lack of memory. "
                "The next attempt resumes it."
            )
        if isinstance(outcome, str):
            self.workers.retire(slot)  # After a CUDA error, every later call in that process fails too.
        return outcome

    def _take(self, label: str, get: Callable[[], Outcome], queue: list[str]) -> None:
        try:
            outcome = self.outcomes[label] = get()
        except BusyError:
            print(f"Another worker or job is training {label}. This one will wait for it last.", flush=True)
            self.busy.add(label)
            queue.append(label)
            return
        if isinstance(outcome, str):
            ending = f"failed. {outcome}"
        else:
            ending = "reused" if label in self.reused else "finished"
        self.progress.finish(label, f"{label}: {ending}", self._steps(label))

    def _steps(self, label: str) -> int:
        return self.jobs[label].recipe.budget.steps

    def _observe(self, label: str, step: int, history: object = None) -> None:
        self.progress.update(label, step, f"{label}: step {step:,} of {self._steps(label):,}")
