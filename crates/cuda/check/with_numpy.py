"""The parts that need only halfwise, and the bundle's own models."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import BUNDLE, CACHE_VARIABLE, attempt, shared_folder

import halfwise

TOLERANCES = {"f16": 5e-3, "bf16": 4e-2, "f32": 1e-4}


def case(name: str) -> tuple[Path, dict[str, np.ndarray]]:
    return BUNDLE / "models" / f"{name}.onnx", dict(np.load(BUNDLE / "models" / f"{name}.npz"))


def error(result: np.ndarray, exact: np.ndarray) -> float:
    return float(np.linalg.norm(result - exact) / np.linalg.norm(exact))


def seconds_of_run(session: halfwise.Session, feeds: dict[str, np.ndarray]) -> float:
    start = time.perf_counter()
    session.run(None, feeds)
    return time.perf_counter() - start


def transformer() -> None:
    model, feeds = case("transformer")
    (exact,) = halfwise.Session(model, "f32").run(None, feeds)
    for precision, tolerance in TOLERANCES.items():
        with attempt(f"a transformer in {precision}, with no guard to correct it"):
            session = halfwise.Session(model, precision, "cuda", guard="off")
            # The first run launches each kernel, the second records a graph, and the third replays it.
            results = [session.run(None, feeds)[0] for _ in range(3)]
            seconds = statistics.median(seconds_of_run(session, feeds) for _ in range(3))
            print(f"error {error(results[0], exact):.1e}, {seconds * 1e3:.2f} ms for a run")
            assert error(results[0], exact) <= tolerance
            assert all(np.array_equal(result, results[0]) for result in results)
    with attempt("a checked session finds nothing wrong"):
        session = halfwise.Session(model, device="cuda", guard="raise")
        for shift in range(4):
            (result,) = session.run(None, {"x": np.roll(feeds["x"], shift, axis=0)})
            assert error(result, np.roll(exact, shift, axis=0)) <= TOLERANCES["f16"]
    with attempt("no step runs on the CPU"):
        arguments = ["run", model, model.with_suffix(".npz"), "--device", "cuda", "--profile"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        profile = subprocess.check_output(
            [sys.executable, "-m", "halfwise", *arguments], text=True, env=environment
        )
        print(profile)
        assert "Attention" in profile
        assert "(on the CPU)" not in profile


def repair() -> None:
    for name, category in ("overflow", halfwise.OverflowWarning), ("lost_bits", halfwise.PrecisionWarning):
        with attempt(f"a session repairs a model with {name.replace('_', ' ')}"):
            model, feeds = case(name)
            (exact,) = halfwise.Session(model, "f32").run(None, feeds)
            session = halfwise.Session(model, device="cuda")
            with warnings.catch_warnings(record=True) as given:
                warnings.simplefilter("always")
                errors = [error(session.run(None, feeds)[0], exact) for _ in range(3)]
            print(f"moved {session.promoted} to float32, with errors up to {max(errors):.1e}")
            assert [warning.category for warning in given] == [category]
            assert session.promoted
            assert all(each <= TOLERANCES["f16"] for each in errors)


def time_start(model: Path, feeds: dict[str, np.ndarray], cache: str) -> str:
    os.environ[CACHE_VARIABLE] = cache
    start = time.perf_counter()
    session = halfwise.Session(model, device="cuda", guard="off")
    times = [time.perf_counter() - start, *(seconds_of_run(session, feeds) for _ in range(3))]
    return "{:.2f} s to open, and then runs of {:.3f}, {:.4f} and {:.4f} s".format(*times)


def start() -> None:
    """Each start is a new process. The second finds the cache that the first has filled."""
    cases = {"transformer": case("transformer")}
    if (resnet := shared_folder() / "resnet50").exists():
        cases["resnet50"] = resnet, {"image": np.ones((1, 3, 224, 224), np.float32)}
    for name, (model, feeds) in cases.items():
        cache = shared_folder() / f"{name}-cache"
        for kind in "cold", "warm":
            with (
                attempt(f"a {kind} start of {name}"),
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
            ):
                print(pool.submit(time_start, model, feeds, str(cache)).result())


def fork() -> None:
    model, feeds = case("overflow")
    with attempt("a forked child is refused, and its parent goes on"):
        session = halfwise.Session(model, "f32", "cuda")
        (before,) = session.run(None, feeds)
        if (child := os.fork()) == 0:
            try:
                session.run(None, feeds)
            except halfwise.RunError as refusal:
                print(refusal)
                session = None
                os._exit("spawn" not in str(refusal))
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        assert np.array_equal(session.run(None, feeds)[0], before)
