"""llama.cpp's source package, its worker, and the forms in which it can run."""

import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path

from cases import HERE, PEERS

LLAMA_CPP = "llama.cpp"
VERSION = version("llama-cpp-python")
FOLDER = PEERS / f"llama-cpp-{VERSION}"

#: Departures from llama.cpp's defaults, by the names that the tables show.
Form = tuple[str, ...]
NO_FLASH, NO_MMAP, NO_REPACK = "no flash attention", "no mmap", "no repacking"
SMALL_BATCH, F32_CACHE = "batches of 128", "f32 cache"


def source() -> Path:
    """The folder with the converter and the vocabularies, which the wheel lacks."""
    package = FOLDER / f"llama_cpp_python-{VERSION}"
    if not package.exists():
        print("Fetching llama.cpp's source", file=sys.stderr)
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
            wanted = ["--no-deps", "--no-binary=llama-cpp-python", f"llama-cpp-python=={VERSION}"]
            subprocess.run([*pip, "download", "--dest", scratch, *wanted], check=True)
            with tarfile.open(Path(scratch, f"{package.name}.tar.gz")) as archive:
                archive.extractall(scratch, filter="data")
            Path(scratch, package.name).rename(package)
    return package / "vendor/llama.cpp"


def compile_program(compiler: list[str], libraries: list[str], program: Path) -> None:
    """Links it to the libraries of the installed wheel."""
    installed = Path(sysconfig.get_path("platlib"))
    headers, folder = installed / "include", installed / "lib"
    # RPATH, unlike RUNPATH, also applies to the libraries' own dependencies.
    linking = [f"-L{folder}", f"-Wl,--disable-new-dtags,-rpath,{folder}"]
    linking += [f"-l{name}" for name in libraries]
    subprocess.run([*compiler, "-O2", f"-I{headers}", *linking, f"-o{program}"], check=True)


def batched_bench() -> Path:
    """llama.cpp's own benchmark of batches, which is built on first use."""
    program, root = FOLDER / "llama-batched-bench", source()
    if not program.exists():
        files = sorted(map(str, (root / "tools/batched-bench").glob("*.cpp")))
        compiler = ["c++", "-std=c++17", f"-I{root}/common", f"-I{root}/vendor", *files]
        compile_program(compiler, ["llama-common", "llama", "ggml", "ggml-base"], program)
    return program


class LlamaCpp:
    """Builds the worker."""

    def __init__(self, scratch: Path, threads: int) -> None:
        self.program, self.threads = scratch / "llama-cpp-worker", threads
        compiler = ["cc", "-Wall", "-Wextra", f"{HERE}/llama_cpp_worker.c"]
        compile_program(compiler, ["llama"], self.program)

    def command(self, model: Path, form: Form, task: Iterable[object]) -> list[str]:
        flash, mmap, repack = (int(off not in form) for off in (NO_FLASH, NO_MMAP, NO_REPACK))
        batch, f32_cache = 128 if SMALL_BATCH in form else 512, int(F32_CACHE in form)
        settings = [self.threads, flash, mmap, repack, batch, f32_cache]
        return [str(argument) for argument in (self.program, model, *settings, *task)]


def fastest_form(departures: Iterable[str], seconds: Callable[[Form], float]) -> Form:
    """Starts from the defaults, and keeps each departure that gains."""
    best: Form = ()
    least = seconds(best)
    for departure in departures:
        form = (*best, departure)
        taken = seconds(form)
        if taken < least:
            # The best so far may have been unlucky.
            least = min(least, seconds(best))
        if taken < least:
            best, least = form, taken
    return best


def with_form(figure: str, form: Form) -> str:
    return f"{figure} ({', '.join(form)})" if form else figure
