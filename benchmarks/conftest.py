"""The `measure` fixture, which checks a route and then times it, and the record of the machine."""

import functools
import importlib.metadata
import time
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch

from benchmarks import meters
from benchmarks.cases import Case, Route
from stylegan_kernels import BackendError, backend_problems, best_backend

SECONDS_A_ROUTE = 0.3 if meters.GPU else 0.5
MIN_ROUNDS, MAX_ROUNDS = (3, 30) if meters.GPU else (7, 100)


class Stopwatch:
    """A clock for pytest-benchmark that moves only by what a timer reports, so that it can be a GPU's."""

    seconds = 0.0

    @classmethod
    def read(cls) -> float:
        return cls.seconds

    @classmethod
    def advance(cls, timer: meters.Timer) -> None:
        cls.seconds += timer()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--compiled", action="store_true", help="run the cases that have a compiled baseline, with it")
    parser.addoption("--deadline", type=float, default=float("inf"), help="skip what would start after this Unix time")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "headline: a case with a speed target; it runs first, and with --compiled")
    config.addinivalue_line("markers", "compiled: a torch.compile baseline, which takes minutes to build")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("compiled"):
        rivalled = {_case_key(item) for item in items if item.get_closest_marker("compiled")}
        items[:] = [item for item in items if _case_key(item) in rivalled]
    else:
        items[:] = [item for item in items if not item.get_closest_marker("compiled")]
    items.sort(key=lambda item: not item.get_closest_marker("headline"))
    for item in items:
        item.add_marker(pytest.mark.benchmark(timer=Stopwatch.read))


def _case_key(item: pytest.Item) -> tuple[str, str]:
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return item.nodeid.partition("[")[0], repr({name: value for name, value in params.items() if name != "route"})


def pytest_runtest_setup(item: pytest.Item) -> None:
    if time.time() > item.config.getoption("deadline"):
        pytest.skip("out of time; raise --minutes")


def pytest_benchmark_update_machine_info(machine_info: dict[str, Any]) -> None:
    del machine_info["node"]  # results are published
    cpu = machine_info["cpu"] = machine_info["cpu"].get("brand_raw", machine_info["machine"])
    installed = {package.name.lower(): package.version for package in importlib.metadata.distributions()}
    machine_info.update(
        device_type=meters.DEVICE.type,
        device=torch.cuda.get_device_name() if meters.GPU else f"{cpu}, {torch.get_num_threads()} threads",
        versions={name: installed[name] for name in ("torch", "triton", "numpy", "pillow") if name in installed},
        backend_problems=backend_problems(meters.DEVICE),
        copy_bandwidth=meters.copy_bandwidth(),
        product_rate=meters.product_rate(meters.STORAGE),
    )
    if meters.GPU:
        machine_info["versions"].update(cuda=torch.version.cuda, cudnn=torch.backends.cudnn.version())


@pytest.fixture(autouse=True)
def _conditions(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    # Named, a backend that breaks raises. Left automatic, it would fall back and the slower one would be timed.
    monkeypatch.setenv("STYLEGAN_FAST_BACKEND", best_backend(meters.DEVICE))
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@functools.lru_cache(maxsize=1)
def _rivals_of(case: str) -> list[meters.Rival]:
    """The routes so far of the case in hand. Each new one is timed with them all."""
    return []


@pytest.fixture
def measure(benchmark: Any, route: str) -> Callable[..., None]:
    """`measure(case, way)` checks and times `way`, under the name in the test's `route` parameter."""

    def check_and_time(
        case: Case, way: Route, *, kernel: bool = False, memory: bool = False, once: bool = False
    ) -> None:
        """`kernel` times the device alone, `memory` records the peak, and `once` is for a job that takes seconds."""
        held = meters.held_bytes() if memory else 0
        for _ in range(1 if once else 3):  # graphs and transcripts are recorded by then: check their replay
            way.prepare()
            try:
                result = way.run()
            except BackendError as refusal:
                if route != "cuda":  # which alone takes only some shapes
                    raise
                pytest.skip(str(refusal))
        error = way.error(result)
        del result
        assert error <= way.tolerance, f"{route} is wrong, so it is not timed"
        benchmark.group = f"{case.table}: {case.name}"
        info = benchmark.extra_info
        info.update(table=case.table, case=case.name, route=route, items=way.items, error=error)
        if case.work:
            info.update(flops=sum(part.flops for part in case.work), traffic=sum(part.traffic for part in case.work))
            info.update(limit=meters.limit_seconds(case.work))
        if memory:
            info.update(peak_bytes=meters.held_bytes() - held + meters.peak_bytes(way.run))
        timer = (meters.kernel_timer if kernel else meters.wall_timer)(way.run)

        def one_round() -> float:
            way.prepare()
            return timer()

        rounds = 1 if once else min(MAX_ROUNDS, max(MIN_ROUNDS, int(SECONDS_A_ROUTE / one_round())))
        if once or meters.GPU:
            benchmark.pedantic(Stopwatch.advance, (one_round,), rounds=rounds)
        else:
            benchmark.pedantic(Stopwatch.advance, (lambda: 1.0,))  # only to make the list that the turns refill
            _rivals_of(benchmark.group).append(meters.Rival(one_round, rounds, benchmark.stats.stats.data))
            meters.take_turns(_rivals_of(benchmark.group))

    return check_and_time
