"""A language model's first token and its tokens per second, beside Ollama and a bare loop."""

import itertools
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from bench import host, llm_peers, store, streams
from bench.compare import (
    BenchError,
    Pair,
    Result,
    Row,
    Run,
    in_turn,
    pair,
    summarize,
    summarize_speedup,
    summarize_time,
)
from bench.llama_file import Llama
from bench.llm_peers import MODEL, THREADS, Neso, Ollama
from e2e import llm_models

LLAMA = Llama(32_000, bpe=False)
LLAMA_128K = Llama(128_256, bpe=True)
# The model's file, Neso's copy of it and Ollama's, and one more while that is made.
DISK_NEEDED = 4e9
PROMPT_TOKENS = 8
PREFIX_TOKENS = 1000
# So that an answer takes about --seconds on two cores.
TOKENS_A_SECOND = {1: 20, 8: 6}
# Streams start a few tokens apart, and have to overlap.
FEWEST_TOKENS = 12
SLEEPY = "--model-control-mode=on-demand", "--model-idle-timeout=100ms"


@dataclass(frozen=True)
class Subject:
    """A model in a baked repository, with questions for it that it has not seen before."""

    llama: Llama
    file: Path
    repository: Path
    snapshots: Path
    dice: random.Random = field(default_factory=lambda: random.Random(0))

    @classmethod
    def prepare(cls, run: Run, llama: Llama) -> "Subject":
        host.require_room(run.scratch, DISK_NEEDED)
        file = llama.cached_in(run.cache)
        repository = _repository(run, {"model.gguf": file})
        snapshots = store.bake(run, repository)
        host.make_warm(repository, snapshots)
        return cls(llama, file, repository, snapshots)

    def prompts(self, count: int, tokens: int = PROMPT_TOKENS) -> list[str]:
        return [self.llama.prompt(tokens - 1, self.dice) for _ in range(count)]

    def ask(self, peer: Neso | Ollama, prompts: Sequence[str], tokens: int) -> list[streams.Answer]:
        answers, name = peer.complete(prompts, tokens), type(peer).__name__
        for prompt, answer in zip(prompts, answers, strict=True):
            self.check(name, prompt, tokens, answer.words)
            if answer.prompt_tokens != (want := len(prompt.split()) + 1):
                raise BenchError(f"{name} read {answer.prompt_tokens} tokens, not {want}")
        return answers

    def check(self, name: str, prompt: str, tokens: int, words: list[str]) -> None:
        if words != (want := self.llama.answer(prompt, tokens)):
            raise BenchError(f"{name} answered\n{words}\nwhere the right answer is\n{want}")


def _repository(run: Run, files: dict[str, Path]) -> Path:
    version = run.scratch / "models" / MODEL / "1"
    version.mkdir(parents=True)
    for name, file in files.items():
        (version / name).symlink_to(file)
    return run.scratch / "models"


@contextmanager
def _neso(run: Run, name: str, repository: Path, snapshots: Path, *flags: str) -> Iterator[Neso]:
    own = replace(run, scratch=run.scratch / name)
    with store.serve(own, repository, snapshots, f"--threads={THREADS}", *flags) as server:
        yield Neso(server)
        store.check_all_hit(server)


def _against(rounds: Sequence[Sequence[float]], ours: int, theirs: int) -> list[Pair]:
    return [(values[ours], values[theirs]) for values in rounds]


def wake(llama: Llama, prompt_tokens: int, target: float | None, run: Run) -> list[Result]:
    subject = Subject.prepare(run, llama)
    files = subject.repository, subject.snapshots
    with (
        _neso(run, "parking", *files, *SLEEPY) as parking,
        _neso(run, "fresh", *files, *SLEEPY, "--max-parked-models=0") as fresh,
        llm_peers.ollama(run, subject.file, slots=1, keep_loaded=False) as ollama,
    ):

        def first_token(peer: Neso | Ollama, prompts: list[str]) -> float:
            (answer,) = subject.ask(peer, prompts, 1)
            if isinstance(peer, Neso):
                peer.wait_until_asleep(parked=peer is parking)
            else:
                peer.wait_until_asleep()
            return answer.times[0]

        def one_round(number: int) -> list[float]:
            prompts = subject.prompts(1, prompt_tokens)
            peers: list[Neso | Ollama] = [parking, ollama, fresh]
            return in_turn(number, *(partial(first_token, peer, prompts) for peer in peers))

        one_round(0)  # parks a worker, and brings everyone's files into the page cache
        rounds = [one_round(i) for i in range(run.rounds)]
    work = f"1B, vocabulary {llama.vocabulary:,}, prompt {prompt_tokens}, unloaded to first token"
    return [
        summarize_speedup(f"{work}, parked", "Ollama", target, _against(rounds, 0, 1)),
        summarize_speedup(f"{work}, fresh process", "Ollama", None, _against(rounds, 2, 1)),
    ]


def wake_smollm2(run: Run) -> list[Result]:
    repository = _repository(run, {file.name: file for file in llm_models.smollm2().iterdir()})
    files = repository, store.bake(run, repository)
    # A new first word each time leaves the loaded model no prefix to reuse.
    openings = itertools.cycle(LLAMA.words)
    with (
        _neso(run, "parking", *files, *SLEEPY) as parking,
        _neso(run, "fresh", *files, *SLEEPY, "--max-parked-models=0") as fresh,
        _neso(run, "loaded", *files) as loaded,
    ):

        def first_token(neso: Neso, prompt: str) -> float:
            (answer,) = neso.complete([prompt], 1)
            if answer.words != ["Friday"] or answer.cached_tokens > 1:
                raise BenchError(f"{prompt!r} should bring a new 'Friday', and brought {answer}")
            if neso is loaded:
                neso.settle()
            else:
                neso.wait_until_asleep(parked=neso is parking)
            return answer.times[0]

        def one_round(number: int) -> list[float]:
            prompt = f"{next(openings)}: Monday, Tuesday, Wednesday, Thursday,"
            servers = parking, loaded, fresh
            return in_turn(number, *(partial(first_token, neso, prompt) for neso in servers))

        one_round(0)
        rounds = [one_round(i) for i in range(run.rounds)]
    work = "SmolLM2, unloaded to first token"
    return [
        summarize_time(f"{work}, parked", "loaded", 5, _against(rounds, 0, 1)),
        summarize_time(f"{work}, fresh process", "loaded", None, _against(rounds, 2, 1)),
    ]


def generate(count: int, of_bare: float, of_ollama: float | None, run: Run) -> list[Result]:
    subject = Subject.prepare(run, LLAMA)
    with (
        _neso(run, "loaded", subject.repository, subject.snapshots) as neso,
        llm_peers.bare(run, subject.file) as bare,
        llm_peers.ollama(run, subject.file, slots=count, keep_loaded=True) as ollama,
    ):

        def served(peer: Neso | Ollama, prompts: list[str], tokens: int) -> float:
            return streams.rate(subject.ask(peer, prompts, tokens))

        def looped(prompts: list[str], tokens: int) -> float:
            answers, rate = bare.generate(prompts, tokens)
            for prompt, words in zip(prompts, answers, strict=True):
                subject.check("llamabare", prompt, tokens, words)
            return rate

        def one_round(number: int, seconds: int) -> list[float]:
            work = subject.prompts(count), max(FEWEST_TOKENS, seconds * TOKENS_A_SECOND[count])
            measures = (
                partial(looped, *work),
                partial(served, neso, *work),
                partial(served, ollama, *work),
            )
            return in_turn(number, *measures)

        _warm_up(subject, neso)
        one_round(0, seconds=1)
        rounds = [one_round(i, run.seconds) for i in range(run.rounds)]
    work = f"1B, {'one stream' if count == 1 else f'{count} streams'}, tokens"
    slots = "Ollama" if count == 1 else f"Ollama with {count} slots"
    return [
        summarize(work, "bare loop", of_bare, _against(rounds, 1, 0)),
        summarize(work, slots, of_ollama, _against(rounds, 1, 2)),
    ]


def _warm_up(subject: Subject, neso: Neso) -> None:
    """Leaves the model on its repacked weights, which a first answer sets going."""
    for _ in range(2):
        subject.ask(neso, subject.prompts(1), 2)
        neso.settle()


def cached_prefix(run: Run) -> list[Result]:
    subject = Subject.prepare(run, LLAMA)
    with _neso(run, "loaded", subject.repository, subject.snapshots) as neso:

        def first_token(prefix: str, *, cached: bool) -> float:
            ending = LLAMA.prompt(PROMPT_TOKENS, subject.dice)
            (answer,) = subject.ask(neso, [f"{prefix} {ending}"], 1)
            if answer.cached_tokens < PREFIX_TOKENS if cached else answer.cached_tokens > 2:
                raise BenchError(f"{answer.cached_tokens} tokens of a prompt were in the cache")
            return answer.times[0]

        def one_round() -> Pair:
            ask = partial(first_token, LLAMA.prompt(PREFIX_TOKENS - 1, subject.dice))
            # The order cannot alternate, since the first request is what fills the cache.
            return pair(1, partial(ask, cached=True), partial(ask, cached=False))

        _warm_up(subject, neso)
        pairs = [one_round() for _ in range(run.rounds)]
    work = f"1B, first token after a cached prefix of {PREFIX_TOKENS:,}"
    return [summarize_speedup(work, "uncached", 10, pairs)]


ROWS: dict[str, Row] = {
    "llm-wake": partial(wake, LLAMA, PROMPT_TOKENS, 3),
    # One word after the BOS, so that the wake shows more than the reading of the prompt.
    "llm-wake-word": partial(wake, LLAMA, 2, 3),
    "llm-wake-128k": partial(wake, LLAMA_128K, PROMPT_TOKENS, None),
    "llm-wake-smollm2": wake_smollm2,
    "llm-one-stream": partial(generate, 1, 0.98, None),
    "llm-eight-streams": partial(generate, 8, 0.95, 1),
    "llm-prefix": cached_prefix,
}
