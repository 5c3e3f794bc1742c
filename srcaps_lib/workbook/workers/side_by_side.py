"""Small runs in one process, each with a stream of its own on the GPU.

Processes take turns on a GPU, but streams share it at the same moment. Only one run's Python goes at a time, and hands
over between two steps, so runs cannot mix their random numbers.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from typing import TypeVar

Result = TypeVar("Result")


class _Turns:
    def __init__(self) -> None:
        self.lock, self.is_stopped = threading.Lock(), False
        self.waiting: deque[threading.Event] = deque()  # The first has the turn.

    def take(self) -> None:
        own = threading.Event()
        with self.lock:
            self.waiting.append(own)
            self.waiting[0].set()
        own.wait()

    def give(self) -> None:
        with self.lock:
            self.waiting.popleft()
            if self.waiting:
                self.waiting[0].set()

    def hand_over(self) -> None:
        self.give()
        self.take()
        if self.is_stopped:
            raise KeyboardInterrupt


def in_turns(
    tasks: Mapping[str, Callable[[Callable[[], None]], Result]], at_once: int
) -> Generator[tuple[str, Future[Result]], None, None]:
    """Yields each task's name as it ends. A task gets a function, which it calls to let the others go on."""
    turns = _Turns()

    def run(task: Callable[[Callable[[], None]], Result]) -> Result:
        turns.take()
        try:
            return task(turns.hand_over)
        finally:
            turns.give()

    with ThreadPoolExecutor(at_once) as threads:
        names = {threads.submit(run, task): name for name, task in tasks.items()}
        try:
            for future in as_completed(names):
                yield names[future], future
        finally:
            turns.is_stopped = True
            threads.shutdown(cancel_futures=True)
