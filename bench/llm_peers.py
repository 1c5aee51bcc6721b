"""Neso, Ollama and a bare loop over libllama, each asked for the same greedy completions."""

import json
import os
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench import host
from bench.compare import BenchError, Run
from bench.starting import reserved_address
from bench.store import BAKE_TIMEOUT
from bench.streams import Answer, exchange
from e2e import harness

MODEL = "llama"
THREADS = 2


@dataclass(frozen=True)
class Neso:
    server: harness.Server

    def complete(self, prompts: Sequence[str], tokens: int) -> list[Answer]:
        message = {
            "model": MODEL,
            "max_tokens": tokens,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        messages = [{**message, "prompt": prompt} for prompt in prompts]
        answers = []
        for events in exchange(self.server.http, "/v1/completions", messages):
            pieces = [(at, choice["text"]) for at, event in events for choice in event["choices"]]
            usage = events[-1][1]["usage"]
            cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
            answers.append(Answer.of(pieces, usage["prompt_tokens"], cached))
        return answers

    def settle(self) -> None:
        """Waits for the end of any work in the background, such as repacking."""
        host.wait_until_idle(self.server.process.pid)

    def wait_until_asleep(self, *, parked: bool) -> None:
        def asleep() -> bool:
            state = [self.server.metric(f"neso_models_{name}") for name in ("loaded", "parked")]
            return state == [0, parked]

        try:
            harness.wait_until(asleep, f"the model to {'park' if parked else 'sleep'}", 60)
        except TimeoutError as error:
            raise BenchError(f"{error}; the log ends:\n{self.server.log()[-4000:]}") from None
        self.settle()


@dataclass(frozen=True)
class Ollama:
    process: subprocess.Popen[bytes]
    address: str

    def complete(self, prompts: Sequence[str], tokens: int) -> list[Answer]:
        options = {
            "num_predict": tokens,
            "num_thread": THREADS,
            "temperature": 0,
            "repeat_penalty": 1,
        }
        messages = [{"model": MODEL, "prompt": p, "raw": True, "options": options} for p in prompts]
        return [
            Answer.of([(at, e["response"]) for at, e in events], events[-1][1]["prompt_eval_count"])
            for events in exchange(self.address, "/api/generate", messages)
        ]

    def wait_until_asleep(self) -> None:
        pid = self.process.pid
        harness.wait_until(lambda: host.family(pid) == [pid], "Ollama's runner to exit", 60)
        host.wait_until_idle(pid)


@contextmanager
def ollama(run: Run, file: Path, *, slots: int, keep_loaded: bool) -> Iterator[Ollama]:
    """Runs Ollama on loopback, with a home of its own and none of the user's settings."""
    binary = Path(os.environ.get("BENCH_OLLAMA", "/")) / "bin" / "ollama"
    if "BENCH_OLLAMA" not in os.environ or not binary.exists():
        raise BenchError("this row needs Ollama, which 'make bench' installs on x86-64")
    home = run.scratch / "ollama"
    home.mkdir()
    (home / "Modelfile").write_text(f'FROM "{file}"\n')
    with reserved_address() as address, (home / "log").open("wb") as log:
        env = {
            "HOME": str(home),
            "OLLAMA_HOST": address,
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NUM_PARALLEL": str(slots),
            "OLLAMA_KEEP_ALIVE": "-1" if keep_loaded else "0",
        }
        process = subprocess.Popen([binary, "serve"], env=env, stdout=log, stderr=log)
        try:
            harness.wait_until(lambda: _listens(address), "Ollama to listen", 60)
            create = [str(binary), "create", MODEL]
            subprocess.run(create, cwd=home, env=env, stdout=log, stderr=log, check=True)
            os.sync()
            yield Ollama(process, address)
        except (TimeoutError, subprocess.CalledProcessError) as error:
            said = (home / "log").read_text(errors="replace")[-4000:]
            raise BenchError(f"{error}; Ollama's log ends:\n{said}") from None
        finally:
            process.terminate()
            process.wait()


def _listens(address: str) -> bool:
    name, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((name, int(port))) == 0


@dataclass(frozen=True)
class Bare:
    process: subprocess.Popen[str]

    def generate(self, prompts: Sequence[str], tokens: int) -> tuple[list[list[str]], float]:
        """Returns each answer's words, and the tokens per second of all."""
        assert self.process.stdin
        assert self.process.stdout
        order = json.dumps({"prompts": prompts, "new_tokens": tokens})
        print(order, file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            raise BenchError(f"llamabare exited with status {self.process.wait()}")
        result = json.loads(line)
        return [text.split() for text in result["texts"]], result["tokens_per_second"]


def bare_command(run: Run, file: Path) -> list[str]:
    """Builds bench/llamabare, and says how to run it on the library that Neso uses."""
    install = "runtime", "install", "llamacpp"
    done = harness.run(run.binary, run.scratch, *install, timeout=BAKE_TIMEOUT)
    if done.returncode != 0:
        raise BenchError(done.stderr)
    binary = harness.go_build("./bench/llamabare", run.scratch / "llamabare")
    return [str(binary), f"-library={done.stdout.strip()}", f"-model={file}", f"-threads={THREADS}"]


@contextmanager
def bare(run: Run, file: Path) -> Iterator[Bare]:
    command, pipe = [*bare_command(run, file), "-stdin"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        yield Bare(process)
