"""Coverage-guided fuzzing of one parser. It needs the package atheris.

python -m tests.fuzz NAME FOLDER [SECONDS]

SECONDS are the processor's, so other load does not shorten the search. FOLDER keeps the corpus from
one run to the next, and an input for each place that raised a foreign exception. A hang of 10 s, or
2 GB of memory, ends the run. The status is 0 if nothing was found.
"""

import logging
import os
import random
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(
    include=["session.formats", "session.data", "session.graph", "zoo", "experiments"],
    enable_loader_override=False,
):
    from session.errors import SessionError
    from tests.fuzz.mutations import damaged_json
    from tests.fuzz.targets import TARGETS


def fuzz(name, folder, seconds=600):
    scratch = tempfile.TemporaryDirectory()
    target, corpus = TARGETS[name](Path(scratch.name)), Path(folder, name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(target.samples):
        (corpus / f"sample-{number}").write_bytes(sample)
    found, tried, end = set(), 0, time.process_time() + float(seconds)

    def read(content):
        nonlocal tried
        tried += 1
        try:
            target.read(content)
        except SessionError:
            pass
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{name}-{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if place not in found:
                found.add(place)
                Path(folder, place).write_bytes(content)
                traceback.print_exc()
        if time.process_time() > end:  # libFuzzer's own time limit would end with status 0
            print(f"{name}: {tried:,} inputs, found {sorted(found) or 'nothing'}", flush=True)
            scratch.cleanup()
            os._exit(bool(found))

    def mutate(content, most, seed):
        changed = seed % 2 and damaged_json(content, random.Random(seed))
        return changed[:most] if changed else atheris.Mutate(content, most)

    flags = ["-timeout=10", "-rss_limit_mb=2048", "-max_len=32768", f"-artifact_prefix={corpus}-"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], read, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("ignore")
    fuzz(*sys.argv[1:])
