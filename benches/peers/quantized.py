"""Times quantised models on the CPU device beside llama.cpp, and measures what they lose.

Both read the same GGUF files, which llama.cpp's own tools make on the first run. The exit status is
1 if a row could not be measured, or if our logits are not llama.cpp's.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import quantized_speed
import quantized_start
import report
from ceilings import Ceiling
from compare import positive
from contenders import OURS, Contender, Refusal, build, start_ours
from quantized_models import RANDOM_LLAMA, SAFETENSORS, SCHEMES, SMOLLM2, Model, make_missing
from with_llama_cpp import LLAMA_CPP, VERSION, LlamaCpp

MODELS = {"smollm2": SMOLLM2, "llama": RANDOM_LLAMA}
MEASURES = ("decode", "prefill", "first-token", "load", "quality")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/peers/run quantized", description=__doc__)
    add = parser.add_argument
    add("--measures", nargs="+", choices=MEASURES, default=MEASURES)
    add("--models", nargs="+", choices=MODELS, default=list(MODELS), help="quality needs smollm2")
    add("--schemes", nargs="+", type=str.upper, choices=SCHEMES, default=SCHEMES)
    add("--rounds", type=positive, help="the default is 7 for smollm2, and 3 for llama")
    add("--threads", type=positive, default=2)
    add("--context", type=positive, default=32, help="the tokens before those that are decoded")
    add("--pause", type=float, default=0, help="idle seconds before a process is started and timed")
    add("--instruction-set", help="ours; llama.cpp and the ceiling keep the widest")
    add("--programs", type=Path, metavar="DIR", help="has tensorhal and tensorhal-worker, built")
    return parser.parse_args()


def table(
    title: str,
    columns: list[str],
    files: list[tuple[Model, str]],
    cells: Callable[[Model, str], list[str]],
) -> bool:
    """Prints each row as it is measured, and tells whether all were."""
    print(f"\n{title}\n\n{report.markdown_header(columns)}", flush=True)
    is_whole = True
    for model, scheme in files:
        name = f"{model.name}, {'7 layers, bf16' if scheme == SAFETENSORS else scheme}"
        try:
            print(report.markdown_row([name, *cells(model, scheme)]), flush=True)
        except Refusal as refusal:
            print(f"{name}: {refusal}", file=sys.stderr)
            is_whole = False
    return is_whole


def main(stack: ExitStack) -> int:
    arguments = parse_arguments()
    measures, threads = arguments.measures, arguments.threads

    def with_rounds(model: Model) -> Model:
        return replace(model, rounds=arguments.rounds or model.rounds)

    models = [with_rounds(MODELS[key]) for key in arguments.models]
    files = [(model, scheme) for model in models for scheme in arguments.schemes]
    for model in models:
        make_missing(model, arguments.schemes)
    if "load" in measures:
        make_missing(RANDOM_LLAMA, [SAFETENSORS])

    # Together, or cargo would build the library twice, with other features.
    packages = ["--package", "tensorhal-worker", "--package", "tensorhal-cli"]
    programs = arguments.programs or Path(build(packages, {})).parent
    ours = [str(programs / "tensorhal"), "--json", "--threads", str(threads)]
    ours += ["--instruction-set", arguments.instruction_set] if arguments.instruction_set else []
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    llama_cpp = LlamaCpp(scratch, threads)

    def start_worker() -> Contender:
        return start_ours(programs / "tensorhal-worker", threads, arguments.instruction_set)

    meter = stack.enter_context(closing(start_worker()))
    setting = report.machine() | {OURS: meter.ask("version")}
    setting[LLAMA_CPP] = f"that of llama-cpp-python {VERSION}"
    print("\n".join(f"- {name}: {value}" for name, value in setting.items()))

    are_whole = []
    titles = {
        "decode": f"Decoding after {arguments.context} tokens",
        "prefill": f"Prefill of {quantized_speed.PREFILL_TOKENS} tokens",
    }
    if kinds := [kind for kind in titles if kind in measures]:
        read = Ceiling(meter, "read", scratch / "ceiling")
        speed = quantized_speed.Speed(start_worker, llama_cpp, read, arguments.context, scratch)
        for kind in kinds:
            columns = quantized_speed.COLUMNS[kind]
            are_whole.append(table(titles[kind], columns, files, partial(speed.cells, kind)))

    start = quantized_start.Start(ours, llama_cpp, arguments.pause)
    if "first-token" in measures:
        columns = quantized_start.FIRST_TOKEN_COLUMNS
        are_whole.append(table("The first token", columns, files, start.first_token_cells))
    if "load" in measures:
        columns, folders = quantized_start.LOAD_COLUMNS, [(with_rounds(RANDOM_LLAMA), SAFETENSORS)]
        are_whole.append(table("Loading safetensors", columns, folders, start.load_cells))

    if "quality" in measures and (real := [file for file in files if file[0].source]):
        from quantized_quality import COLUMNS, Quality

        quality = Quality(ours, llama_cpp, SMOLLM2, scratch)
        title = f"Mean KL divergence from the original, over {quality.tokens} tokens"
        are_whole.append(table(title, COLUMNS, real, quality.cells))
    return int(not all(are_whole))


if __name__ == "__main__":
    with ExitStack() as workers_and_files:
        raise SystemExit(main(workers_and_files))
